"""The types of the public JSON output."""
