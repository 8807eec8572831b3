"""Reads the policies of kubernetes-sigs/descheduler, and translates them to the native model."""
