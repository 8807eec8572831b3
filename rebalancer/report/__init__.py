"""The result of a pass, and its renderings."""
