"""Runs `rebalance` in a process of its own.

Imports take most of a short pass's time, so each command is forked from a process that has done them already.
"""

import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from contextlib import nullcontext

from tests.support.retries import patch_retry_sleep

_FORK_CONTEXT = multiprocessing.get_context("forkserver")
# A fork runs the top of the main module again, which imports pytest.
_FORK_CONTEXT.set_forkserver_preload(["pytest", __name__, "tests.support.e2e.preload"])
# An exit code can be collected only once, and starting a process collects those of the others.
_EXIT_CODE_LOCK = threading.Lock()


class Command:
    """A running `rebalance` process. Its stdout and stderr are redirected to two files in `directory`."""

    def __init__(self, args, environment, directory, pauses_between_retries=True):
        self.args = args
        self.stdout, self.stderr = directory / "stdout", directory / "stderr"
        for file in (self.stdout, self.stderr):
            file.touch()
        arguments = (args, environment, self.stdout, self.stderr, pauses_between_retries)
        self._process = _FORK_CONTEXT.Process(target=_run_main, args=arguments)
        with _EXIT_CODE_LOCK:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        """Returns the exit code, which is negative after a fatal signal, or None while the process runs."""
        with _EXIT_CODE_LOCK:
            return self._process.exitcode

    def wait(self, timeout_seconds=60):
        if not multiprocessing.connection.wait([self._process.sentinel], timeout_seconds):
            raise TimeoutError(f"`rebalance {' '.join(self.args)}` is still running after {timeout_seconds} s")
        return self.poll()

    def send_signal(self, signal_number):
        if self.poll() is None:
            os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self.wait()


def _run_main(args, environment, stdout, stderr, pauses_between_retries):
    from rebalancer.cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    for path, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        with path.open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = ["rebalance", *args]
    with nullcontext() if pauses_between_retries else patch_retry_sleep(lambda seconds: None):
        main()
