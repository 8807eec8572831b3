"""Runs passes on a schedule until a stop is requested, and serves their health status."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from rebalancer.cluster.durations import format_duration
from rebalancer.errors import LeaseHeldError, RebalancerError
from rebalancer.report.schema.result import Result
from rebalancer.service.endpoints import HttpResponse, serve_routes
from rebalancer.service.metrics import ServiceMetrics
from rebalancer.service.schedule import adjust_next_run_time

_MIN_CLOCK_STEP_SECONDS = 2

log = logging.getLogger(__name__)


def run_service(
    run_pass: Callable[[], Result],
    trigger: BaseTrigger,
    *,
    listen_address: str,
    stall_timeout_seconds: float,
    stop: threading.Event,
) -> None:
    """Calls `run_pass` on `trigger` until `stop` is set, and returns when the running pass, if any, has ended.

    /healthz, served on `listen_address`, fails when a pass has run, or has been overdue, for `stall_timeout_seconds`.
    """
    service = _Service(run_pass, trigger, stall_timeout_seconds, stop)
    routes = {"/healthz": service.check_health, "/readyz": service.check_readiness, "/metrics": service.render_metrics}
    with serve_routes(listen_address, routes) as port:
        log.info("Serving %s on port %d. The first pass is due at %s.", ", ".join(routes), port, service.next_run_time)
        service.run_until_stopped()


class _Service:
    """Runs the passes on APScheduler's thread, one at a time, and handles the probe and metrics requests."""

    def __init__(
        self, run_pass: Callable[[], Result], trigger: BaseTrigger, stall_timeout_seconds: float, stop: threading.Event
    ) -> None:
        self._run_pass, self._stall_timeout_seconds, self._stop = run_pass, stall_timeout_seconds, stop
        self._metrics = ServiceMetrics()
        self._running_since: float | None = None
        # APScheduler would log every run, and warn about every run that it skips during a long pass.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._scheduler = BackgroundScheduler(executors={"default": ThreadPoolExecutor(1)}, timezone=UTC)
        now, self._clock_offset = datetime.now(UTC), _get_clock_offset()
        self._job = self._scheduler.add_job(
            self._run_scheduled_pass,
            trigger,
            next_run_time=now if isinstance(trigger, IntervalTrigger) else trigger.get_next_fire_time(None, now),
            max_instances=1,
            coalesce=True,
            misfire_grace_time=None,  # By default, a pass that starts a second late would be dropped.
        )

    @property
    def next_run_time(self) -> datetime:
        run_time: datetime = self._job.next_run_time
        return run_time

    def run_until_stopped(self) -> None:
        self._scheduler.start()
        try:
            # Event.wait could deadlock: the signal handler that sets the event runs on this thread, and needs its lock.
            while not self._stop.is_set():
                time.sleep(0.1)
                self._handle_clock_step()
        except BaseException:
            self._stop.set()
            raise
        finally:
            self._scheduler.shutdown(wait=True)

    def _handle_clock_step(self) -> None:
        """Reschedules the next pass if the wall clock has been stepped.

        APScheduler would delay the pass by the size of a backward step.
        """
        step_seconds = _get_clock_offset() - self._clock_offset
        self._clock_offset += step_seconds
        if abs(step_seconds) > _MIN_CLOCK_STEP_SECONDS:
            log.warning(
                "The clock was set %s by %s.",
                "back" if step_seconds < 0 else "forward",
                format_duration(round(abs(step_seconds))),
            )
            self._job.modify(
                next_run_time=adjust_next_run_time(
                    self._job.trigger, self.next_run_time, datetime.now(UTC), step_seconds
                )
            )

    def check_health(self) -> HttpResponse:
        """Returns 503 only if passes have stalled, and otherwise 200.

        A restart would not fix a failing pass, so that counts as healthy.
        """
        running_since, timeout_text = self._running_since, format_duration(self._stall_timeout_seconds)
        if running_since is not None and time.monotonic() - running_since > self._stall_timeout_seconds:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"A pass has been running for more than {timeout_text}.\n"
        if (datetime.now(UTC) - self.next_run_time).total_seconds() > self._stall_timeout_seconds:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"A pass is more than {timeout_text} overdue.\n"
        return HTTPStatus.OK, "ok\n"

    def check_readiness(self) -> HttpResponse:
        """Returns 503 during shutdown, and otherwise the health status.

        A standby counts as ready, since a rolling update would otherwise never finish.
        """
        return (HTTPStatus.SERVICE_UNAVAILABLE, "Stopping.\n") if self._stop.is_set() else self.check_health()

    def render_metrics(self) -> HttpResponse:
        return HTTPStatus.OK, self._metrics.render_exposition()

    def _run_scheduled_pass(self) -> None:
        if self._stop.is_set():
            return
        self._running_since = start_time = time.monotonic()
        try:
            result = self._run_pass()
        except Exception as error:
            _log_failure(error)
            self._metrics.record_pass(None, error, time.monotonic() - start_time)
        else:
            if result.ending == "failed":
                log.error("The pass failed: %s", result.ending_detail)
            self._metrics.record_pass(result, None, time.monotonic() - start_time)
        finally:
            self._running_since = None


def _get_clock_offset() -> float:
    return time.time() - time.monotonic()


def _log_failure(error: Exception) -> None:
    if isinstance(error, LeaseHeldError):
        log.info("Standing by: %s", error)
    else:
        log.error("The pass failed: %s", error, exc_info=None if isinstance(error, RebalancerError) else error)
