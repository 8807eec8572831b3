"""Formats utilization percentages for findings and move reasons."""


def format_percentages(percents: dict[str, float]) -> str:
    """Formats `percents`, which is by resource, as in "cpu 70%, memory 85%"."""
    return ", ".join(f"{name} {percent:.0f}%" for name, percent in percents.items())


def format_over_target(percent: float, target: float, target_name: str = "target") -> str:
    """Formats `percent` and `target` with as many decimals as are needed to distinguish them."""
    decimals = next(
        (digit_count for digit_count in range(3) if f"{percent:.{digit_count}f}" != f"{target:.{digit_count}f}"), 3
    )
    return f"{percent:.{decimals}f}%, over the {target_name} of {target:.{decimals}f}%"
