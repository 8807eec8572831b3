# The RBAC permission to patch pods could change an image. This confines the rebalancer's account to the four patches of a surge.
# Each variable that is a pair holds the value before the patch, and then the value after it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rebalancer-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: rebalancer-account
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:rebalancer'
  variables:
    - name: metadata
      expression: "[dyn(oldObject.metadata), dyn(object.metadata)]"
    - name: labels
      expression: variables.metadata.map(each, each.?labels.orValue({}))
    - name: annotations
      expression: variables.metadata.map(each, each.?annotations.orValue({}))
    - name: owners
      expression: variables.metadata.map(each, each.?ownerReferences.orValue([]))
    # The API server allows a pod at most one controller, so each of these lists has one entry or none.
    - name: controllers
      expression: variables.owners.map(refs, refs.filter(ref, ref.?controller.orValue(false)))
    - name: otherOwners
      expression: variables.owners.map(refs, refs.filter(ref, !ref.?controller.orValue(false)))
    - name: changedLabels
      expression: >-
        variables.labels[0].filter(key, variables.labels[0][?key] != variables.labels[1][?key]) +
        variables.labels[1].filter(key, !(key in variables.labels[0]))
    - name: changedAnnotations
      expression: >-
        variables.annotations[0].filter(key, variables.annotations[0][?key] != variables.annotations[1][?key]) +
        variables.annotations[1].filter(key, !(key in variables.annotations[0]))

    # A detached pod's annotation reads REPLICASET/UID/LABEL=HASH.
    - name: isDetached
      expression: variables.annotations.map(each, 'kube-rebalancer/detached-from' in each)
    - name: detachedFrom
      expression: >-
        variables.annotations[variables.isDetached[0] ? 0 : 1]['kube-rebalancer/detached-from']
    - name: origin
      expression: variables.detachedFrom.replace('=', '/').split('/')
    - name: hashLabel
      expression: variables.origin[2]
    - name: hash
      expression: variables.origin[3]
    - name: hasHash
      expression: variables.labels.map(each, each[?variables.hashLabel] == optional.of(variables.hash))
    - name: belongsToOrigin
      expression: >-
        variables.controllers.map(refs, refs.exists(ref, ref.apiVersion == 'apps/v1' && ref.kind == 'ReplicaSet' &&
          ref.name == variables.origin[0] && ref.uid == variables.origin[1]))
    # A policy sees no other object, so it can check the workload's name but not its UID.
    - name: belongsToWorkload
      expression: >-
        variables.controllers.map(refs, refs.exists(ref, ref.name + '-' + variables.hash == variables.origin[0] &&
          [ref.apiVersion, ref.kind] == (variables.hashLabel == 'pod-template-hash'
            ? ['apps/v1', 'Deployment'] : ['argoproj.io/v1alpha1', 'Rollout'])))
    - name: changesOnlyAttachment
      expression: >-
        variables.changedAnnotations == ['kube-rebalancer/detached-from'] &&
        variables.detachedFrom.matches('^[^/=]+/[^/=]+/(rollouts-)?pod-template-hash=[^/=]+$') &&
        variables.changedLabels.all(key, key == variables.hashLabel) &&
        variables.otherOwners[0] == variables.otherOwners[1] &&
        variables.controllers[1].all(ref, ref.?blockOwnerDeletion.orValue(false))
    - name: detaches
      expression: >-
        variables.isDetached == [false, true] && variables.changesOnlyAttachment &&
        variables.hasHash[0] && !(variables.hashLabel in variables.labels[1]) &&
        variables.belongsToOrigin[0] && variables.belongsToWorkload[1]
    # Meanwhile the workload may have been deleted with its pods orphaned, or someone may have restored the label.
    - name: reattaches
      expression: >-
        variables.isDetached == [true, false] && variables.changesOnlyAttachment &&
        variables.hasHash[1] && variables.belongsToOrigin[1] &&
        (variables.belongsToWorkload[0] || variables.belongsToOrigin[0] || size(variables.controllers[0]) == 0)

    # To undo a surge, a low deletion cost tells the ReplicaSet which pod to remove. An empty cost stands for none.
    - name: cost
      expression: variables.annotations.map(each, each[?'controller.kubernetes.io/pod-deletion-cost'].orValue(''))
    - name: isCostLowered
      expression: variables.annotations.map(each, 'kube-rebalancer/deletion-cost-was' in each)
    - name: earlierCost
      expression: >-
        variables.annotations[variables.isCostLowered[0] ? 0 : 1]['kube-rebalancer/deletion-cost-was']
    - name: changesOnlyCost
      expression: >-
        size(variables.changedLabels) == 0 && variables.owners[0] == variables.owners[1] &&
        variables.changedAnnotations.all(key,
          key in ['controller.kubernetes.io/pod-deletion-cost', 'kube-rebalancer/deletion-cost-was'])
    - name: lowersCost
      expression: >-
        variables.isCostLowered == [false, true] && variables.changesOnlyCost &&
        variables.cost[0] == variables.earlierCost && variables.cost[1] == '-2147483648' &&
        (variables.isDetached[0] ||
          variables.controllers[0].exists(ref, ref.apiVersion == 'apps/v1' && ref.kind == 'ReplicaSet'))
    # A cost that someone else has set meanwhile stays.
    - name: restoresCost
      expression: >-
        variables.isCostLowered == [true, false] && variables.changesOnlyCost &&
        variables.cost[1] == (variables.cost[0] == '-2147483648' ? variables.earlierCost : variables.cost[0])
  validations:
    # Every field is compared, not a list of known ones, so that a field which Kubernetes adds is covered too.
    - expression: >-
        object.spec == oldObject.spec && variables.metadata.all(one, variables.metadata.all(other, one.all(key,
          key in ['labels', 'annotations', 'ownerReferences', 'managedFields'] ||
          (key in other && one[key] == other[key]))))
      message: The rebalancer may not change a pod's spec, or any metadata that a surge does not need.
      reason: Forbidden
    - expression: variables.detaches || variables.reattaches || variables.lowersCost || variables.restoresCost
      message: >-
        The rebalancer may only detach a pod from its ReplicaSet, reattach it, lower its deletion cost or restore that.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rebalancer-pods
spec:
  policyName: rebalancer-pods
  validationActions: [Deny]
