"""The planner of each `Method`."""

from rebalancer.planner.methods.base import MethodPlanner
from rebalancer.planner.methods.evict import EvictPlanner
from rebalancer.planner.methods.surge import SurgePlanner

METHOD_PLANNERS: tuple[type[MethodPlanner], ...] = (SurgePlanner, EvictPlanner)
"""In order of preference. The methods that start the replacement first must precede the others."""
LAST_RESORT_METHOD = METHOD_PLANNERS[-1].method
"""The least preferred method, which is assumed when a report explains a pod that no method can move."""
