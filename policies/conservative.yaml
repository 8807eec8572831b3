# yaml-language-server: $schema=schema.json
# For a first schedule in production: a few moves, off nodes above 85% utilization, in working hours.
version: 1

strategies:
  LowNodeUtilization:
    targetThresholds: {cpu: 85, memory: 85}

pods:
  namespaces:
    exclude: [kube-system]
  minAge: 1h
  # Move only pods that have a PodDisruptionBudget and no PersistentVolumeClaim.
  protect: [withoutBudget, withClaims]

limits:
  total: 5
  perWave: 1

moves:
  # Only evict: taint no node, and detach no pod to start its replacement first.
  steering: false
  surge: false
  lastReplica: hold
  rest: 6h

brakes:
  windows:
    - days: [mon, tue, wed, thu]
      start: "09:00"
      end: "16:00"
      timeZone: UTC
