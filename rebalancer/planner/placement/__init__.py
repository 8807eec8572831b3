"""Selects destination nodes, and the steering that makes the scheduler choose one."""
