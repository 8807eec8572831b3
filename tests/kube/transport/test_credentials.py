import json
import os
import sys
from pathlib import Path

import pytest

from rebalancer.errors import InputError, RebalancerError
from rebalancer.kube.transport.credentials import load_credentials
from tests.support.kube.kubeconfigs import TOKEN, build_kubeconfig, write_file

EXEC_VERSION = "client.authentication.k8s.io/v1"


def get_token(credentials):
    return credentials.configuration.get_api_key_with_prefix("BearerToken").split()[1]


def create_exec_plugin(directory, code):
    write_file(directory / "bin/login", f"#!{sys.executable}\n{code}").chmod(0o755)
    return {"command": "./bin/login", "apiVersion": EXEC_VERSION}


@pytest.fixture
def set_kubeconfig_paths(monkeypatch):
    return lambda *paths: monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))


@pytest.fixture
def service_account_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    write_file(tmp_path / "account/ca.crt", "certificate")
    return write_file(tmp_path / "account/token", "of-the-pod").parent


def test_precedence_is_flag_then_variable_then_home_then_service_account(
    tmp_path, set_kubeconfig_paths, service_account_directory
):
    in_cluster = load_credentials(None, None, service_account_directory)
    assert (in_cluster.context, get_token(in_cluster)) == (None, "of-the-pod")
    write_file(Path.home() / ".kube/config", build_kubeconfig("home"))
    assert load_credentials(None, None, service_account_directory).context == "home"
    set_kubeconfig_paths(write_file(tmp_path / "listed", build_kubeconfig("listed")))
    assert load_credentials(None, None, service_account_directory).context == "listed"
    assert (
        load_credentials(
            write_file(tmp_path / "a:b", build_kubeconfig("flag")), None, service_account_directory
        ).context
        == "flag"
    )


def test_first_current_context_is_used_and_empty_or_missing_files_are_skipped(tmp_path, set_kubeconfig_paths):
    contents = [
        "",
        "# nothing\n",
        build_kubeconfig("a") | {"current-context": ""},
        build_kubeconfig("b"),
        build_kubeconfig("c"),
    ]
    set_kubeconfig_paths(
        "",
        tmp_path / "missing",
        *(write_file(tmp_path / str(index), content) for index, content in enumerate(contents)),
    )
    credentials = load_credentials(None, None)
    assert (credentials.configuration.host, credentials.namespace) == ("https://127.0.0.1:1/b", "ns-b")
    assert load_credentials(None, "c").configuration.host == "https://127.0.0.1:1/c"
    with pytest.raises(InputError, match="no context d; give --context one of: a, b, c"):
        load_credentials(None, "d")


def test_explicit_kubeconfig_or_context_never_falls_back_to_service_account(tmp_path, service_account_directory):
    for path, context in ((tmp_path / "missing", None), (write_file(tmp_path / "empty", ""), None), (None, "prod")):
        with pytest.raises(InputError):
            load_credentials(path, context, service_account_directory)


def test_in_cluster_config_uses_proxy_variable_unless_no_proxy_matches(service_account_directory, set_proxy_variables):
    set_proxy_variables(KUBERNETES_SERVICE_HOST="192.0.2.1", HTTPS_PROXY="proxy:3128")
    assert load_credentials(None, None, service_account_directory).proxy.address == "proxy:3128"
    set_proxy_variables(NO_PROXY="192.0.2.0/24")
    assert load_credentials(None, None, service_account_directory).proxy is None


def test_kubeconfig_is_readable_from_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, json.dumps(build_kubeconfig()).encode())
    os.close(writer)
    with os.fdopen(reader):
        assert get_token(load_credentials(Path(f"/dev/fd/{reader}"), None)) == TOKEN


def test_paths_are_relative_to_the_kubeconfig_that_defines_them(tmp_path, set_kubeconfig_paths):
    user = {"client-certificate": "me.crt", "client-key": "me.key", "tokenFile": "token", "token": "stale"}
    kubeconfig = build_kubeconfig(cluster={"certificate-authority": "ca.crt"}, **user)
    files = [str(write_file(tmp_path / name, "fresh\n")) for name in ("c/ca.crt", "u/me.crt", "u/me.key", "u/token")]
    set_kubeconfig_paths(
        write_file(tmp_path / "u/config", {"users": kubeconfig.pop("users")}),
        write_file(tmp_path / "c/config", kubeconfig),
    )
    credentials = load_credentials(None, None)
    assert [
        credentials.configuration.ssl_ca_cert,
        credentials.configuration.cert_file,
        credentials.configuration.key_file,
    ] == files[:3]
    assert get_token(credentials) == "fresh"


def test_exec_plugin_provides_the_token_without_modifying_kubeconfig(tmp_path):
    plugin_output = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": "issued"}})
    path = write_file(
        tmp_path / "config", build_kubeconfig(exec=create_exec_plugin(tmp_path, f"print({plugin_output!r})"))
    )
    original_content = path.read_text()
    assert get_token(load_credentials(path, None)) == "issued"
    assert path.read_text() == original_content


@pytest.mark.parametrize("code", ["raise SystemExit(3)", f"print('{TOKEN}')"])
def test_failing_exec_plugin_raises_without_logging_its_output(tmp_path, code, caplog):
    with pytest.raises(RebalancerError, match="plugin of the context a, failed; log in again"):
        load_credentials(
            write_file(tmp_path / "config", build_kubeconfig(exec=create_exec_plugin(tmp_path, code))), None
        )
    assert TOKEN not in caplog.text


def test_missing_exec_plugin_error_includes_command_and_install_hint(tmp_path):
    missing_plugin = {"command": "no-such-login", "apiVersion": EXEC_VERSION, "installHint": "Get it from IT."}
    with pytest.raises(RebalancerError, match=r"no-such-login, .* is not installed\. Get it from IT"):
        load_credentials(write_file(tmp_path / "config", build_kubeconfig(exec=missing_plugin)), None)


def test_all_impersonation_fields_become_headers(tmp_path):
    user = {"as": "ann", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": {"example.com/team": ["z"]}}
    assert load_credentials(write_file(tmp_path / "config", build_kubeconfig(token=TOKEN, **user)), None).headers == [
        ("Impersonate-User", "ann"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "x"),
        ("Impersonate-Group", "y"),
        ("Impersonate-Extra-example.com%2Fteam", "z"),
    ]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (f"users:\n- user: {{token: {TOKEN}\n", "not valid YAML, near line 3"),
        (f"users: !{TOKEN} x", "not valid YAML"),
        (TOKEN, "not a valid kubeconfig"),
        (build_kubeconfig() | {"users": [{"user": {"token": TOKEN}}]}, "Expected key name"),
        (build_kubeconfig() | {"clusters": []}, "no cluster with a server"),
        (build_kubeconfig(cluster={"server": None}), "no cluster with a server"),
        (build_kubeconfig(cluster={"server": "127.0.0.1:1"}), "no cluster with a server"),
        (build_kubeconfig(cluster={"certificate-authority": "gone.crt"}), "does not exist: .*gone.crt"),
        (build_kubeconfig(cluster={"proxy-url": f"ann:{TOKEN}@127.0.0.1:1"}), "proxy-url should be SCHEME://"),
        (build_kubeconfig(tokenFile="gone"), "cannot read .*gone"),
        (build_kubeconfig(token=f"{TOKEN}\n{TOKEN}"), "line break"),
        (build_kubeconfig(token=f"“{TOKEN}”"), "invalid characters"),
    ],
)
def test_invalid_kubeconfig_is_rejected_without_leaking_the_token(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=expected_message) as exc_info:
        load_credentials(write_file(tmp_path / "config", content), None)
    assert TOKEN not in str(exc_info.value)


def test_token_is_not_sent_without_tls(tmp_path):
    path = write_file(tmp_path / "config", build_kubeconfig(cluster={"server": "http://127.0.0.1:8001"}))
    configuration = load_credentials(path, None).configuration
    assert (configuration.host, configuration.api_key) == ("http://127.0.0.1:8001", {})
