"""Reads measured usage from each usage source."""
