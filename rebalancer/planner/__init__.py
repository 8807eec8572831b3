"""Converts the strategies' problems into moves that preserve the safety invariants."""
