"""Sends requests with a service account's token, so that the real RBAC rules and admission policies apply."""

from contextlib import closing

from rebalancer.sandbox import Api, ApiError, wait_until
from rebalancer.sandbox.objects import build_manifest
from tests.support.e2e.admission import wait_for_policies


class Account:
    """A client for a service account that the test has installed.

    The constructor waits until its RBAC permissions and admission policies are in effect.
    """

    def __init__(self, cluster, namespace="kube-system", name="rebalancer"):
        self.token = cluster.control_plane.create_service_account_token(namespace, name)
        self.kubeconfig = cluster.control_plane.write_kubeconfig(self.token)
        self.api = Api(cluster.control_plane.port, cluster.control_plane.cert, token=self.token)
        # The authorizer and the admission plugin observe new objects asynchronously.
        wait_until("the account's rights", lambda: self.api.get("/api/v1/nodes"))
        wait_for_policies(cluster.api)

    def get_denial_message(self, method, path, body=None):
        """Sends the request as a dry run.

        Returns the message of a 403 response, or an empty string if the request is allowed.
        """
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            self.api.send_request(method, f"{path}?dryRun=All", body, content_type)
        except ApiError as error:
            if error.status != 403:
                raise
            return str(error)
        return ""


def create_restricted_kubeconfig(cluster, *patchable_resources):
    """Returns a kubeconfig for a new account that may read, evict, write its Lease and ConfigMap, and patch
    `patchable_resources`.
    """
    rbac, name = "rbac.authorization.k8s.io/v1", "modest"
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["*"], "resources": ["pods/eviction", "events"], "verbs": ["create"]},
        {"apiGroups": ["*"], "resources": ["leases", "configmaps"], "verbs": ["create", "update"]},
        {"apiGroups": ["*"], "resources": ["configmaps", *patchable_resources], "verbs": ["patch"]},
    ]
    subject = {"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}
    role = {"kind": "ClusterRole", "name": name}
    cluster.api.create_object(build_manifest("v1", "ServiceAccount", name, "kube-system"))
    cluster.api.create_object(build_manifest(rbac, "ClusterRole", name, rules=rules))
    cluster.api.create_object(build_manifest(rbac, "ClusterRoleBinding", name, subjects=[subject], roleRef=role))
    token = cluster.control_plane.create_service_account_token("kube-system", name)
    with closing(Api(cluster.control_plane.port, cluster.control_plane.cert, token=token)) as api:
        wait_until("the account's rights", lambda: api.get("/api/v1/nodes"))
    return cluster.control_plane.write_kubeconfig(token)
