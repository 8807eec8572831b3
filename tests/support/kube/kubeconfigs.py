"""Builds and writes kubeconfig files."""

import yaml

TOKEN = "hunter2"


def build_kubeconfig(name="a", cluster=None, **user):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"ns-{name}"}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:1/{name}", **(cluster or {})}}],
        "users": [{"name": name, "user": user or {"token": TOKEN}}],
    }


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return path
