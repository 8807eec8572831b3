"""Finds the policy changes that would lift holds."""
