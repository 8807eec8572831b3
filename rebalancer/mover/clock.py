"""The clock of a live pass. Tests inject a simulated clock."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Clock(NamedTuple):
    """A monotonic time source, in seconds, and a sleep function."""

    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
