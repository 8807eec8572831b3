"""The plugins of kube-scheduler's default profile, one per file.

A plugin's `filter_nodes` returns the mask of the nodes that pass, and its `score_nodes` returns their scores. Both are
vectorized over all nodes. `model.py` runs them in the scheduler's order, and defines their weights.
"""
