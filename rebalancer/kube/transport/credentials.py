"""Loads credentials from a kubeconfig by kubectl's rules, or else from the pod's service account."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.incluster_config import InClusterConfigLoader
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger
from urllib3.exceptions import InsecureRequestWarning

from rebalancer.errors import InputError, RebalancerError
from rebalancer.kube.transport.exec_plugin import ExecPlugin
from rebalancer.kube.transport.proxies import Proxy, choose_proxy

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_HEADER_VALUE_PATTERN = re.compile(r"[ -~]*")
_IMPERSONATION_HEADERS = {"as": "Impersonate-User", "as-uid": "Impersonate-Uid"}


@dataclass(frozen=True)
class Credentials:
    """The API server's address and authentication settings. `configuration` is the `kubernetes` client's."""

    configuration: Any
    context: str | None
    """The name of the kubeconfig's context, or None for a pod's service account."""
    namespace: str = "default"
    headers: list[tuple[str, str]] = field(default_factory=list)
    proxy: Proxy | None = None
    plugin: ExecPlugin | None = None
    key_pair: str = field(default="", repr=False)
    """The PEM of the client certificate and key that `plugin` returned."""
    expiry_time: float | None = None
    """The Unix time after which `plugin` must run again."""

    def run_plugin(self) -> "Credentials":
        """Returns a copy with new credentials from `plugin`, or this object if there is no plugin."""
        if not self.plugin:
            return self
        status, configuration = self.plugin.fetch_status(), copy(self.configuration)
        configuration.api_key = {"BearerToken": f"Bearer {status.token.strip()}"} if status.token else {}
        return replace(
            self, configuration=configuration, key_pair=status.get_key_pair(), expiry_time=status.get_expiry_time()
        )


def load_credentials(
    kubeconfig: Path | None, context: str | None, service_account_directory: Path | None = None
) -> Credentials:
    if kubeconfig and not os.path.lexists(kubeconfig):
        raise InputError(f"the kubeconfig {kubeconfig} does not exist")
    paths = _get_kubeconfig_paths(kubeconfig)
    merger = _merge_kubeconfigs(paths)
    if merger.paths:
        joined_paths = os.pathsep.join(merger.paths)
        with _redact_errors(joined_paths):
            return _from_kubeconfig(merger, joined_paths, context)
    if kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise InputError(f"no cluster is configured in {', '.join(paths)}; give --kubeconfig, or try `rebalance demo`")
    configuration, directory = Configuration(), service_account_directory or SERVICE_ACCOUNT_DIR
    try:
        InClusterConfigLoader(str(directory / "token"), str(directory / "ca.crt")).load_and_set(configuration)
        proxy = choose_proxy(configuration.host)
    except (ConfigException, OSError, ValueError) as error:
        raise RebalancerError(f"cannot use the service account in {directory}: {error}") from None
    return Credentials(configuration, None, proxy=proxy)


@contextmanager
def _redact_errors(joined_paths: str) -> Iterator[None]:
    """Replaces errors from the client and PyYAML, which quote tokens, with errors that name only `joined_paths`."""
    try:
        yield
    except ConfigException as error:
        raise InputError(f"cannot use the kubeconfig {joined_paths}: {str(error).partition('{')[0]}") from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", near line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"the kubeconfig {joined_paths} is not valid YAML{line}") from None
    except (yaml.YAMLError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InputError(f"{joined_paths} is not a valid kubeconfig; `kubectl config view` shows the error") from None


def list_context_names(kubeconfig: Path | None) -> list[str]:
    paths = _get_kubeconfig_paths(kubeconfig)
    merger = _merge_kubeconfigs(paths)
    with _redact_errors(os.pathsep.join(paths)):
        return [str(entry["name"]) for entry in merger.config.value["contexts"]] if merger.paths else []


def _get_kubeconfig_paths(kubeconfig: Path | None) -> list[str]:
    return [str(kubeconfig)] if kubeconfig else (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)


def _merge_kubeconfigs(paths: list[str]) -> Any:
    merger = KubeConfigMerger("")
    for path in map(os.path.expanduser, filter(None, paths)):
        # The client raises ConfigException for a file with nothing in it, which kubectl skips.
        with _redact_errors(path), suppress(FileNotFoundError, NotADirectoryError, ConfigException):
            merger.load_config(path)
    # kubectl writes a file with nothing but empty lists, which must not hide a pod's service account.
    if any(config.get("clusters") or config.get("current-context") for config in merger.config_files.values()):
        merger.paths, merger.config_saved = list(merger.config_files), deepcopy(merger.config_files)
    return merger


def _from_kubeconfig(merger: Any, joined_paths: str, context: str | None) -> Credentials:
    merged = merger.config.value
    # kubectl takes the first file's current context. The client would take the last, which may be another cluster.
    context = context or next(
        filter(None, (config.get("current-context") for config in merger.config_files.values())), ""
    )
    contexts = {context_entry["name"]: context_entry.value["context"] for context_entry in merged["contexts"]}
    if context not in contexts:
        problem = f"no context {context}" if context else "no current context"
        raise InputError(f"{joined_paths} has {problem}; give --context one of: {', '.join(contexts) or '(none)'}")
    selected_context, user = contexts[context], {}
    clusters = {cluster_entry["name"]: cluster_entry.value.get("cluster") for cluster_entry in merged["clusters"]}
    cluster = clusters.get(selected_context.get("cluster")) or {}
    address = urlsplit(cluster.get("server") or "")
    # Without an address, the client would send the token to localhost.
    if address.scheme not in ("https", "http") or not address.hostname:
        raise InputError(
            f"in {joined_paths}, the context {context} has no cluster with a server such as https://HOST:PORT"
        )
    namespace = selected_context.get("namespace") or "default"
    proxy = choose_proxy(address.geturl(), cluster.get("proxy-url"))
    if address.scheme == "http":  # As with kubectl, credentials are never sent in the clear.
        return Credentials(Configuration(host=address.geturl().rstrip("/")), context, namespace, proxy=proxy)
    for entry in merged["users"]:
        if entry["name"] == selected_context.get("user"):
            user = _normalize_user(entry.value.get("user") or {}, Path(entry.path).absolute().parent)
            # A copy, so that it is never saved to the file.
            entry.value = {**entry.value, "user": {key: value for key, value in user.items() if key != "exec"}}
    loader = KubeConfigLoader(merger.config, context, config_base_path=None, config_persister=merger.save_changes)
    configuration, headers = _load_configuration(loader, user, context), _build_impersonation_headers(user)
    # http.client would reject such a header later, and quote it in the error.
    if not all(
        map(
            _HEADER_VALUE_PATTERN.fullmatch,
            [*map(str.strip, configuration.api_key.values()), *(value for _, value in headers)],
        )
    ):
        raise InputError(
            f"in {joined_paths}, the token or `as` of the context {context} has a line break or invalid characters"
        )
    # The kubeconfig disables verification, and urllib3 would warn at every request.
    if not configuration.verify_ssl:
        warnings.simplefilter("ignore", InsecureRequestWarning)
    # As in kubectl, any other credential takes precedence over the plugin.
    uses_plugin = "exec" in user and not (configuration.api_key or configuration.cert_file)
    plugin = ExecPlugin(user["exec"], context, cluster, configuration.ssl_ca_cert) if uses_plugin else None
    return Credentials(configuration, context, namespace, headers, proxy, plugin).run_plugin()


def _normalize_user(user: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Returns `user` as kubectl interprets it, with paths resolved against `directory`.

    That is the directory of the file that defines the user. The client would use the file that defines the cluster.
    """
    user = {key: value for key, value in user.items() if value}
    user |= {key: str(directory / user[key]) for key in ("client-certificate", "client-key") if key in user}
    if "tokenFile" in user and (directory / user["tokenFile"]).exists():
        user.pop("token", None)
    if "exec" in user and os.sep in (command := user["exec"]["command"]):
        user["exec"] = {**user["exec"], "command": str(directory / command)}
    return user


def _load_configuration(loader: Any, user: dict[str, Any], context: str) -> Any:
    configuration = Configuration()
    try:
        loader.load_and_set(configuration)
    except Exception as error:
        if "auth-provider" not in user:
            raise
        # A token refresh involves several libraries, each with its own errors that may quote the token.
        cause = type(error).__name__
        raise RebalancerError(f"the auth-provider of the context {context} failed ({cause}); log in again") from None
    return configuration


def _build_impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [(header, user[key]) for key, header in _IMPERSONATION_HEADERS.items() if key in user]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers
