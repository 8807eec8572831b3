"""HighNodeUtilization without `thresholds`: selects the nodes to empty, and empties each completely or not at all.

A node is "closed", as in bin packing, once it is selected to be emptied. `bins` and `search` select such nodes, and
work only on arrays. `search_input` builds those arrays from the cluster, and `selection` runs the search. `packing`
constrains destinations to its solution. `strategy` has the planner simulate all of a node's moves before its first pod
leaves.
"""
