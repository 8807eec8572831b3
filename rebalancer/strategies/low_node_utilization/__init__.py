"""The components of LowNodeUtilization: targets, candidates, destination constraints, and a search for when capacity is
scarce.
"""
