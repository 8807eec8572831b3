"""A live pass, with its watches, through each kind of proxy."""

from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.kube.servers import Certificate, HttpProxy, Server, SocksProxy
from tests.support.objects import App
from tests.support.planner.clusters import build_nodes, build_policy


@pytest.mark.parametrize("scheme", ["https", "socks5"])
def test_a_pass_moves_a_pod_through_a_proxy_and_never_prints_the_password(cluster, tmp_path, scheme):
    cluster.populate(build_nodes(2), [App("web", ["n1"] * 2, 100)])
    kubeconfig = yaml.safe_load(cluster.kubeconfig.read_text())
    entry = kubeconfig["clusters"][0]["cluster"]
    server = SimpleNamespace(server_address=("127.0.0.1", urlsplit(entry["server"]).port))
    certificate = Certificate(tmp_path, "proxy")
    kind = (HttpProxy, certificate) if scheme == "https" else (SocksProxy, None)
    with Server(*kind, server, ("ann", "s3cret/")) as proxy:
        entry["proxy-url"] = f"{scheme}://ann:s3cret%2F@{proxy.address}"
        (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        env = {"SSL_CERT_FILE": str(certificate.pem_path), "REBALANCER_VERBOSE": "true"}
        result = cluster.run_command("--once", policy=build_policy({"RemoveDuplicates": {}}), kubeconfig=path, env=env)
    assert (result.code, cluster.count_pods_by_node()) == (0, {"n1": 1, "n2": 1})
    assert proxy.received_requests
    assert "s3cret" not in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
