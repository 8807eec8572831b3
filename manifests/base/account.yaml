apiVersion: v1
kind: ServiceAccount
metadata:
  name: rebalancer
  namespace: kube-system
