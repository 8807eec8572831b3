"""Explains the scheduler's and the planner's decisions for one pod."""
