"""Compares our implementation of the Pod Security Standards with the real API server's."""

import random

import msgspec

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.cluster.files.documents import remove_nulls
from rebalancer.cluster.snapshot import parse_minor_version
from rebalancer.planner.replacement.pod_security import ENFORCE, list_violations
from rebalancer.sandbox.api import ApiError
from rebalancer.sandbox.binaries import DEFAULT_VERSION
from rebalancer.sandbox.objects import build_manifest
from tests.support.planner.clusters import merge_patch

RESTRICTED_CONTAINER_CONTEXT = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
RESTRICTED_POD_CONTEXT = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
SHARED_CONTEXTS = [
    *({"runAsNonRoot": value} for value in (True, False, None)),
    *({"runAsUser": value} for value in (0, 1000)),
    *({"seccompProfile": value} for value in (None, {"type": "Unconfined"}, {"type": "RuntimeDefault"})),
    *({"appArmorProfile": {"type": value}} for value in ("Unconfined", "RuntimeDefault")),
    *({"seLinuxOptions": value} for value in ({"type": "container_engine_t"}, {"role": "r"}, {"level": "s0"})),
]
CONTAINER_OVERRIDES = [
    *({"securityContext": security_context} for security_context in SHARED_CONTEXTS),
    {"securityContext": {"allowPrivilegeEscalation": None}},
    {"securityContext": {"allowPrivilegeEscalation": None, "privileged": True}},
    *({"securityContext": {"capabilities": {"add": [name]}}} for name in ("NET_BIND_SERVICE", "CHOWN", "NET_RAW")),
    {"securityContext": {"capabilities": {"drop": []}}},
    {"ports": [{"containerPort": 80, "hostPort": 80}]},
]
VOLUME_SOURCES = {
    "hostPath": {"path": "/a"},
    "nfs": {"server": "a", "path": "/"},
    "cinder": {"volumeID": "a"},
    "emptyDir": {},
}
POD_OVERRIDES = [
    *({"securityContext": security_context} for security_context in SHARED_CONTEXTS),
    *({name: True} for name in ("hostNetwork", "hostPID", "hostIPC")),
    *({"volumes": [{"name": "v", name: source}]} for name, source in VOLUME_SOURCES.items()),
    *(
        {"securityContext": {"sysctls": [{"name": name, "value": "1"}]}}
        for name in ("net.ipv4.tcp_rmem", "net.ipv4.tcp_syncookies", "net.core.somaxconn")
    ),
]
NAMESPACES = {
    f"{level}-{index}": {ENFORCE: level, f"{ENFORCE}-version": version}
    for level in ("baseline", "restricted")
    for index, version in enumerate(("latest", "v1.22"))
}


def iter_pod_specs(rng):
    """Yields a spec that every level admits with each single override applied, and then with 30 pairs selected by
    `rng`.
    """
    changes = [*((override, {}) for override in POD_OVERRIDES), *(({}, override) for override in CONTAINER_OVERRIDES)]
    for pod_override, container_override in [
        *changes,
        *((rng.choice(POD_OVERRIDES), rng.choice(CONTAINER_OVERRIDES)) for _ in range(30)),
    ]:
        containers = [
            {"name": name, "image": "i", "securityContext": RESTRICTED_CONTAINER_CONTEXT} for name in ("a", "b")
        ]
        containers[0] = merge_patch(containers[0], container_override)
        rng.shuffle(containers)
        spec = {
            "securityContext": RESTRICTED_POD_CONTEXT,
            "containers": containers[:1],
            "initContainers": containers[1:],
        }
        yield merge_patch(spec, pod_override)


def test_violations_are_predicted_for_exactly_the_pods_that_the_api_server_rejects(sandbox):
    sandbox.reset()
    outcomes = set()
    for namespace, labels in NAMESPACES.items():
        sandbox.api.create_object(build_manifest("v1", "Namespace", namespace, metadata={"labels": labels}))
        for spec in iter_pod_specs(random.Random(1)):
            try:
                sandbox.api.post(
                    f"/api/v1/namespaces/{namespace}/pods?dryRun=All", build_manifest("v1", "Pod", "p", spec=spec)
                )
                denial_message = ""
            except ApiError as error:
                denial_message = str(error)
                assert "violates PodSecurity" in denial_message
            predicted_violations = list_violations(
                msgspec.convert(remove_nulls(spec), PodSpec), labels, parse_minor_version(DEFAULT_VERSION)
            )
            assert bool(predicted_violations) == bool(denial_message), (
                labels,
                spec,
                predicted_violations,
                denial_message,
            )
            outcomes.add((namespace, bool(predicted_violations)))
    assert len(outcomes) == 2 * len(NAMESPACES)
