# yaml-language-server: $schema=schema.json
# Run manually after a drain, an upgrade or an outage, to move pods back onto the nodes in one pass.
version: 1

strategies:
  RemoveDuplicates:
  RemovePodsViolatingTopologySpreadConstraint:
    constraints: [DoNotSchedule, ScheduleAnyway]
  RemovePodsViolatingNodeAffinity:
    nodeAffinityType:
      - requiredDuringSchedulingIgnoredDuringExecution
      - preferredDuringSchedulingIgnoredDuringExecution
  LowNodeUtilization:
    useDeviationThresholds: true
    targetThresholds: {cpu: 5, memory: 5}
    autoscaledTarget: 90

pods:
  # The drain has just recreated these pods, so the default minAge would hold them all.
  minAge: 0s

limits:
  total: unlimited
