"""Runs one pass from start to end, independently of the command line."""
