"""The snapshot of a cluster, and the Kubernetes value types that it is made of."""
