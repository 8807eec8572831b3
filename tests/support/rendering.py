"""The shipped manifests, as kubectl and Helm render them."""

import functools
import os
import subprocess
import tomllib
from pathlib import Path

import yaml

from rebalancer.policy.loading import load_policy
from rebalancer.sandbox import install_packages

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MANIFESTS = ROOT / "manifests"
CHART = MANIFESTS / "chart"
WORKLOAD_KINDS = ("CronJob", "Job", "Deployment")
IMAGE_FLAG = "--set=image.repository=kube-rebalancer"


@functools.cache
def _install_binaries():
    return install_packages(["kubernetes-helm", "kubernetes-client==1.34.3"])


def run_program(program, *args, check=True, **options):
    completed_process = subprocess.run(
        [_install_binaries() / program, *map(str, args)], capture_output=True, text=True, **options
    )
    assert not (check and completed_process.returncode), completed_process.stderr
    return completed_process


def write_overlay(directory, kind="CronJob", component=None, **fields):
    """Writes a user-style kustomization for `kind`, `component` and `fields` to `directory`, and returns that path."""
    directory = directory.resolve()
    fields["resources"] = [os.path.relpath(MANIFESTS / kind.lower(), directory)]
    if component not in (None, "full"):
        fields["components"] = [os.path.relpath(MANIFESTS / "components" / component, directory)]
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(fields))
    return directory


def _parse_objects(text):
    return [item for item in yaml.load_all(text, yaml.CSafeLoader) if item]


def render_kustomization(directory):
    return _parse_objects(run_program("kubectl", "kustomize", directory).stdout)


def render_chart(release="rebalancer", namespace="kube-system", **values):
    objects = _parse_objects(_run_helm_template(release, namespace, yaml.safe_dump(values)))
    return [item for item in objects if not _is_hook(item)]


def render_hooks(release="rebalancer", namespace="kube-system", **values):
    return list(filter(_is_hook, _parse_objects(_run_helm_template(release, namespace, yaml.safe_dump(values)))))


def _is_hook(item):
    return "helm.sh/hook" in item["metadata"].get("annotations", {})


@functools.cache
def _run_helm_template(release, namespace, values):
    return run_program("helm", "template", release, CHART, "-n", namespace, IMAGE_FLAG, "-f", "-", input=values).stdout


def filter_by_kind(objects, *kinds):
    return [item for item in objects if item["kind"] in kinds]


def get_workload_spec(objects):
    """Returns the spec that contains the pod template of the single workload in `objects`."""
    (workload,) = filter_by_kind(objects, *WORKLOAD_KINDS)
    return workload["spec"].get("jobTemplate", workload)["spec"]


def get_container(objects):
    (container,) = get_workload_spec(objects)["template"]["spec"]["containers"]
    return container


def load_rendered_policy(objects, directory):
    (directory / "rendered.yaml").write_text(filter_by_kind(objects, "ConfigMap")[0]["data"]["policy.yaml"])
    return load_policy(directory / "rendered.yaml")


def get_environment(objects):
    config_maps = {item["metadata"]["name"]: item["data"] for item in filter_by_kind(objects, "ConfigMap")}
    sources = [config_maps[source["configMapRef"]["name"]] for source in get_container(objects).get("envFrom", [])]
    return {name: value for source in sources for name, value in source.items()}
