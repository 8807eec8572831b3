"""Real connections, through proxies and with certificates that kubectl accepts."""

import logging
import time
from urllib.parse import quote

import pytest

from rebalancer.kube.transport.errors import KubeError, NoResponseError, UnreachableError
from rebalancer.kube.usage.prometheus import Endpoint, query_prometheus
from tests.support.kube.kubeconfigs import TOKEN, write_file
from tests.support.kube.servers import RESPONSE_BODY, UNRESOLVABLE_HOST, Certificate, HttpProxy, Server, StubHandler

LOGIN = ("CORP\\ann", "s3cret/@:#%é")
USERINFO = ":".join(quote(part, safe="") for part in LOGIN)


def fetch_version(api):
    return api.request_json_once("GET", "/version")


@pytest.mark.parametrize("scheme", ["http", "https", "socks5", "socks5h"])
@pytest.mark.parametrize("login", [None, LOGIN])
def test_proxy_url_overrides_no_proxy(network, set_proxy_variables, caplog, scheme, login):
    caplog.set_level(logging.DEBUG)
    set_proxy_variables(NO_PROXY="*")
    proxy = network.start_proxy(scheme, login)
    api = network.create_api(proxy_url=f"{scheme}://{f'{USERINFO}@' if login else ''}{proxy.address}")
    assert fetch_version(api) == RESPONSE_BODY
    assert proxy.received_requests == [network.server.address]
    assert "Proxy-Authorization" not in network.server.received_requests[0]
    assert "s3cret" not in caplog.text + api.origin + repr(api.credentials)


@pytest.mark.parametrize("prefix", ["", "socks5://"])
def test_environment_proxy_resolves_hostnames_and_is_bypassed_for_loopback(network, set_proxy_variables, prefix):
    proxy = network.start_proxy(prefix)
    set_proxy_variables(HTTPS_PROXY=prefix + proxy.address)
    assert (
        fetch_version(network.create_api())
        == fetch_version(network.create_api(server=f"https://{UNRESOLVABLE_HOST}:6443"))
        == RESPONSE_BODY
    )
    assert proxy.received_requests == [f"{UNRESOLVABLE_HOST}:6443"]


def test_plain_http_server_uses_proxy_url(network):
    proxy = network.start_proxy("http", LOGIN)
    server = f"http://{network.server.address}"
    assert (
        fetch_version(network.create_api(server=server, proxy_url=f"http://{USERINFO}@{proxy.address}"))
        == RESPONSE_BODY
    )
    with pytest.raises(KubeError, match="needs a user and password"):
        fetch_version(network.create_api(server=server, proxy_url=f"http://{proxy.address}"))


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize(("userinfo", "expected_message"), [("", "needs a user"), ("ann:wrong@", "refused the user")])
def test_proxy_authentication_error_identifies_the_proxy_and_is_not_retried(
    network, scheme, userinfo, expected_message
):
    proxy = network.start_proxy(scheme, LOGIN)
    with pytest.raises(
        KubeError, match=rf"^the proxy {scheme}://{proxy.address} \(.*proxy-url\) {expected_message}"
    ) as exc_info:
        fetch_version(network.create_api(proxy_url=f"{scheme}://{userinfo}{proxy.address}"))
    assert not exc_info.value.is_transient


def test_unreachable_error_is_raised_only_if_the_proxy_did_not_forward_the_request(network):
    with Server(HttpProxy) as stopped_proxy:
        pass
    for url in (
        f"http://{stopped_proxy.address}",
        f"socks5://{stopped_proxy.address}",
        f"http://{network.start_server(HttpProxy).address}",
    ):
        with pytest.raises(UnreachableError, match=f"through the proxy {url}"):
            fetch_version(network.create_api(proxy_url=url))
    with pytest.raises(NoResponseError) as exc_info:
        network.create_api(proxy_url=f"http://{network.start_proxy('http').address}").request_json_once(
            "POST", "/eviction"
        )
    assert (type(exc_info.value), len(network.server.received_requests)) == (NoResponseError, 1)


def test_root_and_intermediate_cas_without_key_identifiers_are_trusted(network):
    assert fetch_version(network.create_api()) == RESPONSE_BODY
    intermediate = Certificate(network.directory, "intermediate", network.ca, is_ca=True)
    server = network.start_server(StubHandler, Certificate(network.directory, "leaf", intermediate))
    assert fetch_version(
        network.create_api(server=f"https://{server.address}", certificate_authority=str(intermediate.pem_path))
    )


def test_wrong_ca_or_hostname_is_rejected_unless_tls_verification_is_disabled(network):
    other_ca_path = str(Certificate(network.directory, "other", is_ca=True).pem_path)
    for cluster in (
        {"certificate_authority": other_ca_path},
        {"certificate_authority": None},
        {"tls_server_name": "other"},
    ):
        with pytest.raises(KubeError, match=r"the certificate of a \(.*\) is not trusted"):
            fetch_version(network.create_api(**cluster))
    with pytest.raises(KubeError, match=r"the certificate of the proxy .* is not trusted"):
        fetch_version(
            network.create_api(
                certificate_authority=other_ca_path, proxy_url=f"https://{network.start_proxy('https').address}"
            )
        )
    assert network.server.received_requests == []
    assert fetch_version(network.create_api(certificate_authority=None, insecure_skip_tls_verify=True)) == RESPONSE_BODY


def test_invalid_certificate_files_are_identified_in_the_error(network):
    invalid_path = str(write_file(network.directory / "junk", "junk"))
    with pytest.raises(KubeError, match="junk contains no PEM certificate"):
        network.create_api(certificate_authority=invalid_path)
    with pytest.raises(KubeError, match="client certificate and key should be a matching pair"):
        network.create_api(
            {"client-certificate": str(network.certificate.pem_path), "client-key": str(network.ca.key_pair_path)}
        )


def test_prometheus_is_verified_with_ca_file_if_set_and_otherwise_the_cluster_ca(network):
    prometheus_ca = Certificate(network.directory, "own", is_ca=True)
    prometheus_server = network.start_server(StubHandler, Certificate(network.directory, "prometheus", prometheus_ca))

    def get_query_error(server, ca_file="", **cluster):
        endpoint = Endpoint(f"https://{server.address}", ca_file=str(ca_file))
        return query_prometheus(network.create_api(**cluster), endpoint, "up").error_message

    assert not get_query_error(network.server)
    assert not get_query_error(prometheus_server, prometheus_ca.pem_path)
    assert "prometheus.caFile" in get_query_error(prometheus_server)
    assert "not trusted" in get_query_error(prometheus_server, insecure_skip_tls_verify=True)
    assert "not trusted" in get_query_error(network.server, prometheus_ca.pem_path)
    assert "cannot read" in get_query_error(prometheus_server, network.directory / "missing")
    assert TOKEN not in str(network.server.received_requests[0])


def test_server_time_is_unaffected_by_local_clock_changes(network, monkeypatch):
    api, real_time = network.create_api(), time.time
    api.fetch_server_version()
    monkeypatch.setattr(time, "time", lambda: real_time() - 3600)
    assert api.get_server_time() == pytest.approx(real_time(), abs=600)
