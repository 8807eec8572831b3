apiVersion: batch/v1
kind: CronJob
metadata:
  name: rebalancer
  namespace: kube-system
  labels: {app.kubernetes.io/name: rebalancer}
spec:
  schedule: "*/10 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 2
      podFailurePolicy:
        rules:
          # A pod that was evicted, preempted or killed is retried, so that the retry reverts its temporary changes.
          - action: Count
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          # After one of its own exit codes the process has reverted them, and a retry would fail again.
          - action: FailJob
            onExitCodes: {containerName: rebalancer, operator: In, values: [1, 2, 3, 4, 5]}
      activeDeadlineSeconds: 780 # the pass's timeout, and time to start and to roll back temporary changes
      template:
        metadata:
          labels:
            app.kubernetes.io/name: rebalancer # a pod with this label is never evicted
        spec:
          serviceAccountName: rebalancer
          restartPolicy: Never
          terminationGracePeriodSeconds: 60 # removing taints and reattaching pods takes up to 45
          enableServiceLinks: false # they would set REBALANCER_* variables
          nodeSelector: {kubernetes.io/os: linux}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: rebalancer
              image: kube-rebalancer
              args: [--once]
              envFrom:
                - configMapRef: {name: rebalancer-settings}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 1536Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              terminationMessagePolicy: FallbackToLogsOnError
              volumeMounts:
                - {name: policy, mountPath: /etc/rebalancer, readOnly: true}
          volumes:
            - name: policy
              configMap: {name: rebalancer-policy}
