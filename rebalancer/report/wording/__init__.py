"""The sentences that all report formats share."""
