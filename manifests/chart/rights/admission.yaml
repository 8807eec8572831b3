# RBAC cannot narrow a node patch to one taint, or a create to one name. This does, for the rebalancer's account alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rebalancer
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE]}
  matchConditions:
    - name: rebalancer-account
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:rebalancer'
  variables:
    - name: resource
      expression: request.resource.resource
    - name: versions
      expression: "[dyn(oldObject), dyn(object)]"
    - name: otherTaints
      expression: >-
        variables.versions.map(node, node.spec.?taints.orValue([]).filter(taint,
          taint.key != 'kube-rebalancer/steering' || taint.effect != 'PreferNoSchedule' || has(taint.value)))
  validations:
    # Every field is compared, not a list of known ones, so that a field which Kubernetes adds is covered too.
    - expression: >-
        variables.resource != 'nodes' || variables.versions.all(one, variables.versions.all(other,
          one.metadata.all(key, key == 'managedFields' ||
            (key in other.metadata && one.metadata[key] == other.metadata[key])) &&
          one.spec.all(key, key == 'taints' || (key in other.spec && one.spec[key] == other.spec[key]))))
      message: The rebalancer may change nothing on a node but its own taint.
      reason: Forbidden
    - expression: variables.resource != 'nodes' || variables.otherTaints[0] == variables.otherTaints[1]
      message: The rebalancer may add or remove no taint but kube-rebalancer/steering:PreferNoSchedule.
      reason: Forbidden
    - expression: >-
        request.operation != 'CREATE' ||
        object.metadata.name in
        (variables.resource == 'leases' ? ['rebalancer', 'rebalancer-service'] : ['rebalancer-state'])
      message: The rebalancer may create only the Leases rebalancer and rebalancer-service, and the ConfigMap rebalancer-state.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rebalancer
spec:
  policyName: rebalancer
  validationActions: [Deny]
