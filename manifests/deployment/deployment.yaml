apiVersion: apps/v1
kind: Deployment
metadata:
  name: rebalancer
  namespace: kube-system
  labels: {app.kubernetes.io/name: rebalancer}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rebalancer, app.kubernetes.io/component: service}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rebalancer # a pod with this label is never evicted
        app.kubernetes.io/component: service
    spec:
      serviceAccountName: rebalancer
      restartPolicy: Always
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
          args: [--every=5m, "--listen=0.0.0.0:10258", --log-format=json]
          envFrom:
            - configMapRef: {name: rebalancer-settings}
          ports:
            - {name: metrics, containerPort: 10258}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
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
