"""Rebalances a Kubernetes cluster with evictions whose landings are predicted and verified."""
