"""Measured usage from metrics.k8s.io."""

from collections.abc import Iterator

import msgspec

from rebalancer.cluster.quantities import Amounts
from rebalancer.cluster.usage import METRICS_API, Usage
from rebalancer.cluster.usage_samples import MAX_SAMPLE_AGE_SECONDS, Sample
from rebalancer.errors import InputError
from rebalancer.kube.transport.api import Api, create_retrier
from rebalancer.kube.transport.errors import ApiStatusError, KubeError

_API_VERSIONS = ("v1", "v1beta1")
# Metrics are optional for a pass, so the retry timeout is short.
_RETRY_TIMEOUT_SECONDS = 1


class _SampleList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


_decode_sample = msgspec.json.Decoder(Sample).decode


def read_metrics(api: Api) -> tuple[Usage, dict[str, float]]:
    """Returns the measured usage and the time of each node's sample. A failure sets `Usage.error_message`."""
    versions = list(_API_VERSIONS)

    def fetch_samples(plural: str) -> list[msgspec.Raw]:
        """Lists `plural` in the first of `versions` that is served, and removes the versions that are not."""
        while True:
            try:
                with api.open_request("GET", f"/apis/{METRICS_API}/{versions[0]}/{plural}") as response:
                    return msgspec.json.decode(response.data, type=_SampleList).items or []
            except ApiStatusError as error:
                if error.code != 404 or len(versions) == 1:
                    raise
                del versions[0]

    def iter_recent_samples(plural: str) -> Iterator[tuple[Sample, Amounts]]:
        """Yields each recent sample of `plural` with its total, decoding lazily since every pod has one."""
        samples, min_timestamp = (
            create_retrier(_RETRY_TIMEOUT_SECONDS)(fetch_samples, plural),
            api.get_server_time() - MAX_SAMPLE_AGE_SECONDS,
        )
        for sample in map(_decode_sample, samples):
            if sample.timestamp.timestamp() >= min_timestamp and (total := sample.compute_total_usage()):
                yield sample, total

    try:
        nodes = list(iter_recent_samples("nodes"))
        pods = {
            f"{sample.metadata.namespace}/{sample.metadata.name}": total
            for sample, total in iter_recent_samples("pods")
        }
    except (KubeError, InputError, msgspec.DecodeError) as error:
        is_absent = isinstance(error, ApiStatusError) and error.code == 404
        error_message = "is not installed (metrics-server provides it)" if is_absent else f"is unavailable ({error})"
        return Usage(error_message=f"{METRICS_API} {error_message}"), {}
    if not nodes:
        return Usage(
            error_message=f"{METRICS_API} has no sample from the last {MAX_SAMPLE_AGE_SECONDS // 60} minutes"
        ), {}
    usage = Usage({sample.metadata.name: total for sample, total in nodes}, pods)
    return usage, {sample.metadata.name: sample.timestamp.timestamp() for sample, _ in nodes}
