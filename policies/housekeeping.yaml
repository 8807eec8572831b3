# yaml-language-server: $schema=schema.json
# Deletes failed pods, replaces crash-looping ones, and moves pods that violate taints or affinity. It does not balance.
version: 1

strategies:
  RemoveFailedPods:
    # Keep them for a day, to read their logs. A Job counts its own failures.
    minPodLifetimeSeconds: 86400
    excludeOwnerKinds: [Job]
  RemovePodsHavingTooManyRestarts:
    podRestartThreshold: 100
    includingInitContainers: true
  RemovePodsViolatingNodeTaints:
  RemovePodsViolatingNodeAffinity:
  RemovePodsViolatingInterPodAntiAffinity:
