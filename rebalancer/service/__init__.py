"""Passes on a schedule, with health endpoints and metrics."""
