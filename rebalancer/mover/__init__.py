"""Executes a pass on a live cluster, and verifies each move."""
