"""Runs the service: connects the schedule, the leader's session and the passes."""

import gc
import threading
from collections.abc import Callable
from contextlib import closing

from rebalancer.report.schema.result import Result
from rebalancer.runner.run_pass import run_pass
from rebalancer.runner.settings import Settings
from rebalancer.service.leader_election import ServiceSession
from rebalancer.service.loop import run_service
from rebalancer.service.schedule import create_trigger

# A pass may exceed its timeout by this many request timeouts, to finish a request and roll back temporary changes.
_STALL_MARGIN_REQUESTS = 6


def run_scheduled_passes(settings: Settings, stop: threading.Event, report_result: Callable[[Result], None]) -> None:
    """Runs passes on the schedule in `settings` until `stop` is set, and calls `report_result` after each."""
    session = ServiceSession(settings, stop)
    gc.enable()  # Unlike a single pass, a service accumulates garbage indefinitely.

    def run_service_pass() -> Result:
        gc.disable()
        try:
            result = run_pass(settings, stop, session=session)
        except Exception:
            gc.collect()  # An error closes the session, whose watches form cycles with the snapshot.
            raise
        finally:
            gc.enable()
        report_result(result)
        return result

    stall_timeout_seconds = settings.timeout + _STALL_MARGIN_REQUESTS * settings.request_timeout
    pass_trigger = create_trigger(settings.every, settings.schedule, settings.time_zone)
    with closing(session):
        run_service(
            run_service_pass,
            pass_trigger,
            listen_address=settings.listen,
            stall_timeout_seconds=stall_timeout_seconds,
            stop=stop,
        )
