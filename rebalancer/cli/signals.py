"""SIGTERM and Ctrl-C request a graceful stop of a live pass, so that it can roll back its temporary changes."""

import signal
import threading
from types import FrameType


class StopEvent(threading.Event):
    """An event that is set when the process receives SIGTERM, SIGINT or SIGHUP."""

    exit_code = 0
    """128 plus the signal's number, as a shell would report it. It is 0 until a signal is received."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("SIGTERM", "SIGINT", "SIGHUP"):
            # A signal that is ignored, as under nohup, stays ignored.
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
                signal.signal(getattr(signal, name), self._handle_signal)

    def _handle_signal(self, signal_number: int, _: FrameType | None) -> None:
        if not self.exit_code:
            self.exit_code = 128 + signal_number
            self.set()
