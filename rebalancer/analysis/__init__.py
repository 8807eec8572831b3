"""Clients of the planner: dry runs, explanations, what-if simulations and remedies."""
