"""The subcommands of `rebalance`."""
