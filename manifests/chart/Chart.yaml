apiVersion: v2
name: rebalancer
description: Rebalances a Kubernetes cluster. It predicts where each pod is scheduled, evicts only when it helps, and verifies.
type: application
version: 0.4.0
appVersion: 0.4.0
