"""Child processes and a temporary directory that are removed when this process exits, for any reason."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from rebalancer.sandbox.api import LOOPBACK, SandboxError, wait_until

# This shell script is the leader of the servers' process group. Its stdin closes when this process exits, even by
# SIGKILL. It then terminates the group and removes the directory, so the sandbox needs no signal handler that could
# conflict with its caller's.
WATCHDOG_SCRIPT = 'trap "" TERM HUP; read -r _; kill -s TERM 0; rm -rf "$1"; sleep 1; rm -rf "$1"; kill -s KILL 0'


def find_free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class ProcessGroup:
    """Runs the servers in one process group, with their logs in a temporary directory."""

    def __init__(self, binary_directory: Path) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="rebalancer-sandbox-"))
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        # A minimal environment excludes the user's kubeconfig and proxies. GOGC trades a little memory for speed.
        self.environment = {"HOME": str(self.directory), "GOGC": "200"}
        self._binary_directory = binary_directory
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG_SCRIPT, "watchdog", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start_process(self, name: str, flags: dict[str, object]) -> None:
        command = [str(self._binary_directory / name), *(f"--{flag}={value}" for flag, value in flags.items())]
        with (self.directory / f"{name}.log").open("wb") as log:
            try:
                self.running[name] = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.directory,
                    env=self.environment,
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                raise SandboxError(f"Could not start {name}: {error}") from error

    def read_log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text(errors="replace")

    def wait_until_ready(self, name: str, is_ready: Callable[[], object]) -> None:
        """Polls `is_ready` until the server `name` has started.

        Raises `SandboxError` immediately, with the tail of its log, if any server has exited.
        """

        def check_readiness() -> object:
            for server_name, process in self.running.items():
                if process.poll() is not None:
                    raise SandboxError(
                        f"{server_name} exited with code {process.returncode}:\n{self.read_log(server_name)[-1500:]}"
                    )
            return is_ready()

        wait_until(f"{name} to start", check_readiness, 120)

    def stop_process(self, name: str) -> None:
        if process := self.running.pop(name, None):
            process.kill()
            process.wait()

    def close(self) -> None:
        for name in reversed(list(self.running)):
            self.stop_process(name)
        shutil.rmtree(self.directory, ignore_errors=True)
        self._watchdog.kill()
        self._watchdog.communicate()
