"""A model of kube-scheduler: its filters, its scores and its node selection."""
