"""Reads the inputs of a pass: the snapshot, usage, history and RBAC permissions."""
