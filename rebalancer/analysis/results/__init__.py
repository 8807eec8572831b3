"""Builds the `Result` of a pass."""
