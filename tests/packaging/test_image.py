"""Runs the Dockerfile's build stage on the host, with its paths remapped to an empty directory. No image is built."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from importlib.util import cache_from_source
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.rendering import PROJECT, ROOT

_, BUILD_STAGE, FINAL_STAGE = re.split(r"(?m)^FROM ", (ROOT / "Dockerfile").read_text().replace("\\\n", ""))
LOCKED_REQUIREMENTS = [Requirement(line) for line in re.findall(r"(?m)^\w.*", (ROOT / "requirements.lock").read_text())]


@pytest.fixture(scope="module")
def install_prefix(tmp_path_factory):
    source_directory, prefix = tmp_path_factory.mktemp("src"), tmp_path_factory.mktemp("opt")
    included_paths = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    # The stage creates a separate virtual environment, so only pip comes from the test environment.
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    for instruction, arguments in re.findall(r"(?m)^(COPY|RUN) (.*)", BUILD_STAGE):
        if instruction == "RUN":
            # Byte-compiling the dependencies would dominate the run time. The project is compiled as the Dockerfile
            # specifies.
            command = arguments.replace("/opt/rebalancer", str(prefix)).replace(
                "--requirement", "--no-compile --requirement"
            )
            subprocess.run(command, shell=True, cwd=source_directory, env=env, check=True)
            continue
        *names, target = arguments.split()
        for name in names:
            assert name in included_paths
            if (ROOT / name).is_dir():
                shutil.copytree(
                    ROOT / name, source_directory / target, symlinks=True, ignore=shutil.ignore_patterns("*.pyc")
                )
            else:
                shutil.copy(ROOT / name, source_directory / target)
    shutil.rmtree(source_directory)
    return prefix


def test_image_contains_exactly_the_locked_packages_and_the_compiled_project(install_prefix):
    (site_packages,) = install_prefix.glob("lib/*/site-packages")
    installed = {
        f"{canonicalize_name(package.name)}=={package.version}" for package in distributions(path=[str(site_packages)])
    }
    expected = {f"{pin.name}{pin.specifier}" for pin in LOCKED_REQUIREMENTS if not pin.marker or pin.marker.evaluate()}
    assert installed == {*expected, f"kube-rebalancer=={PROJECT['version']}"}
    assert not [package for package in installed if re.match("pytest|hypothesis|py-rattler|cryptography|pip=", package)]
    assert all(Path(cache_from_source(module)).exists() for module in site_packages.glob("rebalancer/**/*.py"))
    assert not re.search(r"(?i)no.compile", BUILD_STAGE)


def test_the_installed_command_runs_without_the_source(install_prefix):
    (program,) = re.findall(r'ENTRYPOINT \["(.*)"\]', FINAL_STAGE)
    completed_process = subprocess.run(
        [install_prefix / "bin" / program, "--help"], cwd=install_prefix, capture_output=True, text=True, check=True
    )
    assert "--dry-run" in completed_process.stdout
    script = "import rebalancer.service.loop, rebalancer.policy.loading as it; it.load_policy(None)"
    subprocess.run([install_prefix / "bin/python", "-c", script], cwd=install_prefix, check=True)


def test_the_image_runs_as_a_numeric_user_that_is_not_root():
    assert re.search(r"(?m)^USER [1-9][0-9]*:[1-9][0-9]*$", FINAL_STAGE)


def test_the_lock_file_pins_every_dependency_within_its_range():
    pins = {pin.name: str(pin.specifier).removeprefix("==") for pin in LOCKED_REQUIREMENTS}
    requirements = map(Requirement, PROJECT["dependencies"])
    assert [
        str(requirement)
        for requirement in requirements
        if requirement.name not in pins or pins[requirement.name] not in requirement.specifier
    ] == []
