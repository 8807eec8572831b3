"""The policy: its schema, its loading, and the translation of upstream's."""
