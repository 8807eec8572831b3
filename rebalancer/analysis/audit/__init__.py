"""`rebalance audit`: whether each node could be drained."""
