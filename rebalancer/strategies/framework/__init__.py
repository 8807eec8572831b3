"""The interfaces and shared state of strategies."""
