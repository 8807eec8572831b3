"""Locates the control plane's binaries, and installs packages from conda-forge on first use."""

import hashlib
import importlib.util
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from rebalancer.errors import InputError
from rebalancer.sandbox.api import SandboxError

DEFAULT_VERSION = "1.34.3"
SERVERS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")

log = logging.getLogger(__name__)


def _get_user_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kube-rebalancer"


class SandboxSettings(BaseSettings):
    """The directory of the control plane's binaries, or the cache directory to install them in."""

    model_config = SettingsConfigDict(env_prefix="REBALANCER_SANDBOX_", env_ignore_empty=True)

    binaries: Path | None = None
    cache: Path = Field(default_factory=_get_user_cache_directory)


def require_extra(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"The sandbox needs the `sandbox` extra ({module} is missing). "
            "Install kube-rebalancer again with it; from a checkout: pip install '.[sandbox]'"
        )


def get_binary_directory(version: str = DEFAULT_VERSION) -> Path:
    """Returns the directory that contains etcd and the three Kubernetes servers.

    Installs `version` unless REBALANCER_SANDBOX_BINARIES is set.
    """
    if sys.platform == "win32":
        raise InputError("The sandbox needs Linux or macOS. On Windows, run it under WSL.")
    directory = SandboxSettings().binaries
    if directory is None:
        return install_packages([f"kubernetes-server=={version}", "etcd"])
    directory = directory.expanduser().absolute()
    if missing_names := [name for name in SERVERS if not os.access(directory / name, os.X_OK)]:
        raise InputError(
            f"REBALANCER_SANDBOX_BINARIES names {directory}, which has no executable {', '.join(missing_names)}."
        )
    return directory


def install_packages(specs: Sequence[str]) -> Path:
    """Returns the `bin` directory of a cached conda-forge environment with the packages in `specs`, such as
    `kustomize>=5`, installing it if needed.
    """
    import fcntl

    cache_directory = SandboxSettings().cache.expanduser().absolute()
    prefix = cache_directory / hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()[:16]
    marker_file = prefix / "installed.txt"
    if marker_file.exists():
        return prefix / "bin"
    require_extra("rattler")
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker_file.exists():
                log.info("Installing %s from conda-forge into %s", ", ".join(specs), prefix)
                _download_packages(specs, prefix, cache_directory)
                marker_file.write_text("\n".join(specs))
    except Exception as error:  # Rattler's errors have no base class of their own.
        raise SandboxError(
            f"Could not install {', '.join(specs)} from conda-forge into {cache_directory}: {str(error).strip()}\n"
            f"To work offline, set REBALANCER_SANDBOX_BINARIES to a directory with {', '.join(SERVERS)}."
        ) from error
    return prefix / "bin"


def _download_packages(specs: Sequence[str], prefix: Path, cache_directory: Path) -> None:
    import asyncio

    import rattler

    async def solve_and_install_packages() -> None:
        gateway = rattler.Gateway(cache_dir=cache_directory / "repodata")
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=virtual_packages)
        await rattler.install(records, prefix, cache_dir=cache_directory / "packages", show_progress=False)

    asyncio.run(solve_and_install_packages())
