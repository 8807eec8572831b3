"""Checks the account's RBAC permissions with SelfSubjectAccessReviews."""

from typing import NamedTuple

from rebalancer.kube.transport.api import Api


class Permissions(NamedTuple):
    """Whether the account may evict pods, patch nodes to steer, and patch pods to surge."""

    can_evict: bool
    can_taint: bool
    can_detach: bool


def read_permissions(api: Api, namespace: str | None) -> Permissions:
    """Returns the account's permissions in `namespace`, or in all namespaces if it is None.

    Requests are made by path, since a dry run also calls this and should not import the generated client.
    """

    def is_allowed(verb: str, **attributes: str) -> bool:
        review = {"spec": {"resourceAttributes": {"verb": verb, **attributes}}}
        return bool(
            api.request_json("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"][
                "allowed"
            ]
        )

    return Permissions(
        can_evict=is_allowed("create", resource="pods", subresource="eviction", namespace=namespace or ""),
        can_taint=is_allowed("patch", resource="nodes"),
        can_detach=is_allowed("patch", resource="pods", namespace=namespace or ""),
    )
