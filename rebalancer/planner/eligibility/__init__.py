"""Checks whether a pod may move."""
