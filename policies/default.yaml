# yaml-language-server: $schema=schema.json
# The built-in policy, used when no --policy is given. It needs no tuning.
version: 1

strategies:
  # Spread the replicas of a workload over the nodes that have free capacity.
  RemoveDuplicates:

  # Restore the pods' own topology spread constraints, so that a zone that comes back is refilled.
  RemovePodsViolatingTopologySpreadConstraint:
    constraints: [DoNotSchedule, ScheduleAnyway]

  # Balance requests.
  LowNodeUtilization:
    # A node is hot over 70%, if it is also 25 percentage points over its pool's mean.
    hotThresholds: {cpu: 70, memory: 70}
    hotDeviation: 25
    # A hot node is relieved to 10 points over the mean, but not below 50%.
    useDeviationThresholds: true
    targetThresholds: {cpu: 10, memory: 10}
    floor: 50
    # Fill new and returning nodes, even if no node is hot.
    fillIdleNodes: true
    # A node autoscaler packs nodes on purpose, so the nodes that it manages are hot only above 90%.
    autoscaledTarget: 90

profiles:
  # Relieve a node that is near saturation, if the metrics API is available.
  - name: measured
    strategies:
      LowNodeUtilization:
        usage: measured
        hotThresholds: {cpu: 85, memory: 85}
        useDeviationThresholds: true
        targetThresholds: {cpu: 15, memory: 15}
        floor: 50
        autoscaledTarget: 90

  # Relieve a node that is near its pod limit, unless the rest of its pool is too.
  - name: pod-limit
    strategies:
      LowNodeUtilization:
        hotThresholds: {pods: 90}
        hotDeviation: 10
        useDeviationThresholds: true
        targetThresholds: {pods: 10}
        floor: 80
