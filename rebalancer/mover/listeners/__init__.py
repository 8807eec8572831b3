"""Consumers of a pass's events."""
