# What cmdOptions may hold. The chart refuses any other name, since every pass would exit with an error on it.

# The options of `rebalance` itself. A test holds these two lists against the command.
switches: [all-namespaces, detailed-exit-code, dry-run, ignore-disturbance, ignore-pause, once, verbose, wait]
withValue:
  - as
  - as-group
  - as-uid
  - context
  - descheduling-interval
  - every
  - kubeconfig
  - lease
  - listen
  - log-format
  - max-evictions
  - metrics-file
  - min-ready
  - namespace
  - output
  - plan
  - policy
  - policy-config-file
  - pushgateway
  - qps
  - replacement-timeout
  - request-timeout
  - schedule
  - selector
  - snapshot
  - time-zone
  - timeout
  - usage-window
  - with-node
  - without-node

# The descheduler's flags that have another name here. templates/_flags.tpl also translates v and bind-address.
renamed:
  client-connection-kubeconfig: kubeconfig
  client-connection-qps: qps
  logging-format: log-format

# The descheduler's flags that are safe to leave out. A live pass always holds a Lease, and there is no tracing.
# Those for TLS, the port and turning metrics off are refused, because whoever sets them relies on their effect.
ignored:
  - client-connection-burst
  - disable-http2-serving
  - enable-http2
  - feature-gates
  - http2-max-streams-per-connection
  - leader-elect
  - leader-elect-lease-duration
  - leader-elect-renew-deadline
  - leader-elect-resource-lock
  - leader-elect-resource-name
  - leader-elect-resource-namespace
  - leader-elect-retry-period
  - log-flush-frequency
  - log-json-info-buffer-size
  - log-json-split-stream
  - log-text-info-buffer-size
  - log-text-split-stream
  - otel-collector-endpoint
  - otel-fallback-no-op-on-error
  - otel-sample-rate
  - otel-service-name
  - otel-trace-namespace
  - otel-transport-ca-cert
  - permit-address-sharing
  - permit-port-sharing
  - vmodule
