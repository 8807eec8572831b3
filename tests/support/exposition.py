"""Parses the Prometheus text exposition format."""

from prometheus_client.parser import text_string_to_metric_families


def parse_samples(text):
    """Returns the sample values in `text`, keyed by metric name and label values, such as `moves_total landed
    RemoveDuplicates`.
    """
    return {
        " ".join(
            [sample.name.removeprefix("rebalancer_"), *(sample.labels[key] for key in sorted(sample.labels))]
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
