"""Predicts a pod's replacement, and checks that it can be created."""
