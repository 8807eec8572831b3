"""Reads usage samples in the background, so that a slow metrics API delays neither moves nor SIGTERM."""

import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from rebalancer.runner.inputs.usage import Samples


class SampleBatch(NamedTuple):
    """One read of each usage source."""

    elapsed_seconds: float
    """The time from the start of the sampler to the start of this read."""
    by_source_key: dict[str, Samples]


class UsageSampler:
    """Calls `read_samples` every `interval_seconds`, from `start` until `stop`."""

    def __init__(self, read_samples: Callable[[], dict[str, Samples]], interval_seconds: float) -> None:
        self._read_samples, self._interval_seconds = read_samples, interval_seconds
        self._results: queue.SimpleQueue[SampleBatch | Exception] = queue.SimpleQueue()
        self._stop_event, self._is_started = threading.Event(), False

    def start(self) -> None:
        """Starts the thread, unless it has been started."""
        if not self._is_started:
            self._is_started = True
            threading.Thread(target=self._run_read_loop, name="usage-sampler", daemon=True).start()

    def stop(self) -> None:
        self._stop_event.set()

    def pop_batches(self) -> list[SampleBatch]:
        """Returns the batches that were read since the previous call. Raises the error that ended the thread."""
        batches = []
        while not self._results.empty():
            if isinstance(result := self._results.get(), Exception):
                raise result
            batches.append(result)
        return batches

    def _run_read_loop(self) -> None:
        start_time, interval = time.monotonic(), self._interval_seconds
        try:
            # Reads start at multiples of the interval, and a slow read skips some.
            while not self._stop_event.wait(interval - (time.monotonic() - start_time) % interval):
                self._results.put(SampleBatch(time.monotonic() - start_time, self._read_samples()))
        except Exception as error:
            self._results.put(error)
