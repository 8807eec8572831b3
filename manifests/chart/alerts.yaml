# A Prometheus rule file. It reads the last-pass gauges, which a service, a Pushgateway and a text file all offer,
# and kube_pod_owner from kube-state-metrics.
groups:
  - name: rebalancer
    rules:
      - alert: RebalancerPassesFailing
        expr: max without (instance, pod) (rebalancer_last_pass_result{result="failed"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Passes have failed for 30 minutes. The rebalancer's log names the cause.
      - alert: RebalancerPolicyInvalid
        expr: max without (instance, pod) (rebalancer_last_pass_result{result="invalid-policy"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy is invalid, so nothing is moved. The rebalancer's log names the line.
      # Raise this if passes are more than an hour apart.
      - alert: RebalancerNoRecentSuccess
        expr: >-
          time() - max without (instance, pod) (rebalancer_last_success_timestamp_seconds) > 3 * 3600
          unless max without (instance, pod) (rebalancer_paused) == 1
        labels: {severity: warning}
        annotations:
          summary: No pass has succeeded for three hours. Check that the rebalancer is scheduled and can start.
      - alert: RebalancerPaused
        expr: max without (instance, pod) (rebalancer_paused) == 1
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: Passes have been paused for three hours. `rebalance status` shows until when, and `rebalance resume` ends the pause.
      - alert: RebalancerAbsent
        expr: absent(rebalancer_last_pass_timestamp_seconds)
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: No pass has reported for three hours. Check the rebalancer, and its scrape or push.
      - alert: RebalancerReplacementFailed
        expr: sum without (instance, pod, strategy) (max_over_time(rebalancer_last_pass_moves{result="failed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A moved pod's replacement stayed Pending or did not start. The pass's report names the workload.
      - alert: RebalancerPredictionsWrong
        expr: >-
          sum without (instance, pod, result) (sum_over_time(rebalancer_last_pass_predictions{result="wrong"}[6h]))
          / sum without (instance, pod, result) (sum_over_time(rebalancer_last_pass_predictions[6h])) > 0.25
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Over a quarter of replacement pods are not scheduled on a predicted node. The scheduler may have a custom profile.
      - alert: RebalancerNodeStaysHot
        expr: max without (instance, pod, when) (rebalancer_hot_nodes{when="after"}) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Every pass for two hours has left a node over its target. The pass's report lists why its pods are held.
      - alert: RebalancerPodDetached
        # A detached pod's controller is its Deployment or Rollout, which shows even if no pass runs any more.
        expr: >-
          max without (instance, pod) (rebalancer_detached_pods) > 0
          or group by (cluster, namespace, pod) (kube_pod_owner{owner_kind=~"Deployment|Rollout", owner_is_controller="true"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            A pod has been detached from its ReplicaSet for 30 minutes, so a rollout would not replace it.
            Run `rebalance cleanup`.
