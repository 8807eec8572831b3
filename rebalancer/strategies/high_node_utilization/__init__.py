"""HighNodeUtilization, by thresholds or by consolidation."""
