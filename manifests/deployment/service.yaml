apiVersion: v1
kind: Service
metadata:
  name: rebalancer
  namespace: kube-system
  labels: {app.kubernetes.io/name: rebalancer}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: rebalancer, app.kubernetes.io/component: service}
  ports:
    - {name: metrics, port: 10258, targetPort: metrics}
