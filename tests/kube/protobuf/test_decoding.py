import random

import msgspec
import pytest

from rebalancer.cluster.api import pods as api
from rebalancer.cluster.pod import PodFactory
from rebalancer.cluster.well_known import SAFE_TO_EVICT
from rebalancer.kube.protobuf.decoding import get_decoder
from rebalancer.kube.protobuf.messages import TIME_MESSAGE
from rebalancer.kube.protobuf.pod_decoding import PodDecoder
from tests.support.kube.protobuf import encode_field


def encode_ready_pod(name, first=b"cache", second=b"store"):
    """Returns a protobuf pod that mounts volume `cache` at /tmp and `store` at /data.

    The volume named `first` is memory-backed.
    """
    token_volume_name = b"kube-api-access-" + name * 5
    sources = {token_volume_name: b"", first: encode_field(2, encode_field(1, b"Memory")), second: encode_field(2, b"")}
    volumes = b"".join(
        encode_field(1, encode_field(1, name) + encode_field(2, source)) for name, source in sources.items()
    )
    paths = {token_volume_name: b"/token", b"cache": b"/tmp", b"store": b"/data"}
    mounts = b"".join(encode_field(9, encode_field(1, name) + encode_field(3, path)) for name, path in paths.items())
    status = encode_field(
        2, encode_field(1, b"Ready") + encode_field(2, b"True") + encode_field(4, b"")
    ) + encode_field(7, b"")
    metadata = encode_field(1, name) + encode_field(5, name) + encode_field(8, b"")
    return (
        encode_field(1, metadata)
        + encode_field(2, volumes + encode_field(2, mounts) + encode_field(10, b"node"))
        + encode_field(3, status)
    )


def decode_pods(*pods, factory=None):
    return PodDecoder(factory or PodFactory()).decode_batch(b"".join(encode_field(2, pod) for pod in pods))


def test_replicas_with_different_token_volume_names_are_built_once_and_share_a_pod_class():
    class CountingPodFactory(PodFactory):
        build_count = 0

        def build_pod(self, pod):
            self.build_count += 1
            return super().build_pod(pod)

    factory = CountingPodFactory()
    first_pod, second_pod = decode_pods(encode_ready_pod(b"a"), encode_ready_pod(b"b"), factory=factory)
    assert (first_pod.pod_class is second_pod.pod_class, factory.build_count) == (True, 1)
    assert [mount.mount_path for mount in first_pod.pod_class.spec.containers[0].volume_mounts] == ["/tmp", "/data"]


def test_pods_share_a_pod_class_only_if_they_mount_the_same_volumes():
    first_pod, second_pod = decode_pods(encode_ready_pod(b"a"), encode_ready_pod(b"b", first=b"store", second=b"cache"))
    assert [[volume.name for volume in pod.pod_class.spec.volumes] for pod in (first_pod, second_pod)] == [
        ["cache", "store"],
        ["store", "cache"],
    ]


def encode_random_pod(rng, name, omit_probability):
    """Returns a random protobuf pod that omits each per-replica field with probability `omit_probability`."""

    def encode_optional_field(tag, value):
        return b"" if rng.random() < omit_probability else encode_field(tag, value)

    def encode_random_timestamp():
        return TIME_MESSAGE(seconds=rng.randrange(1, 10**9)).SerializeToString() if rng.random() < 0.8 else b""

    keys = rng.sample([SAFE_TO_EVICT.encode(), b"unread"], rng.choice([0, 0, 0, 1, 2]))
    annotations = b"".join(
        encode_field(12, encode_field(1, key) + encode_field(2, rng.choice([b"true", b"false"]))) for key in keys
    )
    kinds, state = (
        rng.sample([b"Ready", b"Initialized", b"Gate"], 3),
        b"False" if rng.random() < omit_probability else b"True",
    )
    kinds = [kind for kind in kinds if kind == b"Ready" or rng.random() < 0.5]
    conditions = b"".join(
        encode_field(
            2, encode_field(1, kind) + encode_field(2, state) + encode_optional_field(4, encode_random_timestamp())
        )
        for kind in kinds
    )
    return (
        encode_field(
            1,
            encode_field(1, name)
            + encode_optional_field(5, name)
            + encode_optional_field(8, encode_random_timestamp())
            + annotations,
        )
        + encode_field(2, encode_optional_field(10, rng.choice([b"a", b"b"])))
        + encode_field(3, conditions + encode_optional_field(7, encode_random_timestamp()))
    )


@pytest.mark.parametrize("omit_probability", [0, 0.02, 0.3])
def test_pod_copied_from_a_prototype_equals_the_fully_decoded_pod(omit_probability):
    rng, pod_decoder = random.Random(1), PodDecoder(PodFactory())
    for _ in range(100):
        items = [encode_random_pod(rng, b"pod-%d" % index, omit_probability) for index in range(rng.randrange(8))]
        expected = [PodFactory().build_pod(get_decoder(api.Pod)(item)) for item in items]
        actual = pod_decoder.decode_batch(b"".join(encode_field(2, item) for item in items))
        assert msgspec.to_builtins(actual) == msgspec.to_builtins(expected)
