"""A descheduler/v1alpha1 policy and its native equivalent."""

HEADER = "apiVersion: descheduler/v1alpha1\nkind: DeschedulerPolicy\n"
V1ALPHA1_BODY = """
evictLocalStoragePods: true
maxNoOfPodsToEvictPerNode: 4
strategies:
  RemoveDuplicates: {enabled: true, params: {removeDuplicates: {excludeOwnerKinds: [Job]}}}
  LowNodeUtilization:
    enabled: true
    params:
      namespaces: &spared {exclude: [a]}
      nodeResourceUtilizationThresholds: {thresholds: {cpu: 20}, targetThresholds: {cpu: 50}, numberOfNodes: 1}
  HighNodeUtilization: {enabled: false}
  RemovePodsViolatingNodeTaints: {enabled: true, params: {namespaces: *spared, excludedTaints: [b]}}
  RemovePodsViolatingTopologySpreadConstraint: {enabled: true, params: {includeSoftConstraints: true, nodeFit: true}}
  RemovePodsHavingTooManyRestarts: {enabled: true, params: {podsHavingTooManyRestarts: {podRestartThreshold: 9}}}
  RemoveFailedPods: {enabled: true, params: {failedPods: {reasons: [NodeLost], minPodLifetimeSeconds: 60}}}
  PodLifeTime:
    enabled: true
    params:
      labelSelector: {matchLabels: {c: d}}
      podLifeTime: {maxPodLifeTimeSeconds: 5, states: [PodInitializing], podStatusPhases: [Pending]}
"""
NATIVE_POLICY = """
strategies:
  RemoveDuplicates: {excludeOwnerKinds: [Job]}
  LowNodeUtilization:
    {thresholds: {cpu: 20}, targetThresholds: {cpu: 50}, numberOfNodes: 1, evictableNamespaces: {exclude: [a]},
     pools: none}
  RemovePodsViolatingNodeTaints: {namespaces: {exclude: [a]}, excludedTaints: [b]}
  RemovePodsViolatingTopologySpreadConstraint: {constraints: [DoNotSchedule, ScheduleAnyway]}
  RemovePodsHavingTooManyRestarts: {podRestartThreshold: 9}
  RemoveFailedPods: {reasons: [NodeLost], minPodLifetimeSeconds: 60}
  PodLifeTime: {labelSelector: c=d, maxPodLifeTimeSeconds: 5, states: [PodInitializing, Pending]}
pods: {minAge: 0, allow: [localStorage]}
limits: {total: unlimited, perNode: 4}
moves: {rest: 0}
"""
