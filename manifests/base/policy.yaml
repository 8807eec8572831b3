# Starts as the built-in policy; policies/default.yaml explains it. Edit it, or replace it with an upstream policy.
version: 1

strategies:
  RemoveDuplicates:

  RemovePodsViolatingTopologySpreadConstraint:
    constraints: [DoNotSchedule, ScheduleAnyway]

  LowNodeUtilization:
    hotThresholds: {cpu: 70, memory: 70}
    hotDeviation: 25
    useDeviationThresholds: true
    targetThresholds: {cpu: 10, memory: 10}
    floor: 50
    fillIdleNodes: true
    autoscaledTarget: 90

profiles:
  - name: measured
    strategies:
      LowNodeUtilization:
        usage: measured
        hotThresholds: {cpu: 85, memory: 85}
        useDeviationThresholds: true
        targetThresholds: {cpu: 15, memory: 15}
        floor: 50
        autoscaledTarget: 90

  - name: pod-limit
    strategies:
      LowNodeUtilization:
        hotThresholds: {pods: 90}
        hotDeviation: 10
        useDeviationThresholds: true
        targetThresholds: {pods: 10}
        floor: 80
