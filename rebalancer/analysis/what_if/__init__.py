"""Simulates the cluster with nodes removed or added."""
