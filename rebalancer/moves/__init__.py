"""The data that passes between the planner and the mover: moves, the events of a pass, and the pass's record."""
