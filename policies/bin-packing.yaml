# yaml-language-server: $schema=schema.json
# Packs pods onto the fewest nodes, so that you or a node autoscaler can remove the rest.
version: 1

strategies:
  # Selects the nodes that free the most value for the fewest moves: by `prices`, or else by GPUs, size and capacity type.
  # A node is emptied only if all its pods can move.
  # The other nodes are filled to 85%. To change that, set `ceiling: 75`, for example.
  HighNodeUtilization: {}

pods:
  # Give a new node time to fill up.
  minAge: 30m

# The default scheduler prefers empty nodes, so steering keeps pods off them.
# If your scheduler already bin-packs, set:
# scheduler:
#   scoring: MostAllocated
