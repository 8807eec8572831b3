"""Proxy selection. These tests open no connections."""

import pytest

from rebalancer.errors import InputError
from rebalancer.kube.transport.proxies import choose_proxy

pytestmark = pytest.mark.usefixtures("set_proxy_variables")
SERVER = "https://api.example.com"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("proxy:3128", ("http", "proxy:3128", None)),
        ("proxy", ("http", "proxy:80", None)),
        (" HTTP://Proxy.corp:3128/\r", ("http", "proxy.corp:3128", None)),
        ("https://proxy", ("https", "proxy:443", None)),
        ("socks5://[fd00::1]", ("socks5", "[fd00::1]:1080", None)),
        ("ann:p@ss:word@proxy:1", ("http", "proxy:1", ("ann", "p@ss:word"))),
        ("http://CORP%5Cann:a%2Fb+%23@proxy:1", ("http", "proxy:1", ("CORP\\ann", "a/b+#"))),
        ("http://token@proxy:1", ("http", "proxy:1", ("token", ""))),
    ],
)
def test_common_proxy_url_formats_are_parsed(set_proxy_variables, value, expected):
    set_proxy_variables(HTTPS_PROXY=value)
    proxy = choose_proxy(SERVER)
    assert (proxy.scheme, proxy.address, proxy.login) == expected


def test_server_scheme_selects_the_variable_and_uppercase_takes_precedence(set_proxy_variables):
    set_proxy_variables(ALL_PROXY="all", HTTP_PROXY="", http_proxy="plain")
    assert choose_proxy(SERVER) is None
    assert choose_proxy("http://api.example.com").address == "plain:80"
    set_proxy_variables(HTTPS_PROXY="upper", https_proxy="lower", NO_PROXY="other", no_proxy="*")
    assert choose_proxy(SERVER).address == "upper:80"


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        *((host, "", True) for host in ("localhost:6443", "127.0.0.2", "[::1]:6443", "[::ffff:127.0.0.1]")),
        *(
            ("api.example.com", pattern, True)
            for pattern in ("*", "a, EXAMPLE.com ", ".example.com", "*.example.com:443")
        ),
        *(
            ("api.example.com", pattern, False)
            for pattern in (",", "ample.com", ".api.example.com", "example.com:80", "/")
        ),
        *(("10.96.0.1", pattern, True) for pattern in ("10.96.0.1", "10.96.0.1:443", "junk,10.96.0.5/12")),
        *(("10.96.0.1", pattern, False) for pattern in ("10.96.0.10", "10.96.0.1:6443", "10.0.0.0/16", "::/0")),
        *(("[fd00::1]", pattern, True) for pattern in ("fd00:0::1", "[fd00::1]:443", "fd00::/8")),
    ],
)
def test_loopback_and_no_proxy_hosts_bypass_the_proxy_variable(set_proxy_variables, server, no_proxy, is_direct):
    set_proxy_variables(HTTPS_PROXY="proxy:3128", no_proxy=no_proxy)
    assert (choose_proxy(f"https://{server}") is None) == is_direct
    assert choose_proxy(f"https://{server}", "http://named:1").address == "named:1"


@pytest.mark.parametrize(
    "url",
    [
        "ftp://ann:hunter2@proxy",
        "http://ann:hunter2@",
        "http://ann:hunter2",
        "http://ann:hunter2@proxy:99999",
        "http://ann:12/hunter2@proxy",
        "http://ann:[hunter2@proxy",
        "http://ann:hunter2@two words",
        "http://ann:hunter2@a..b",
        "'http://ann:hunter2@proxy'",
    ],
)
def test_malformed_proxy_error_includes_the_setting_name_but_not_the_password(set_proxy_variables, url):
    set_proxy_variables(https_proxy=url)
    for proxy_url, setting in ((None, "https_proxy"), (url, "proxy-url")):
        with pytest.raises(InputError, match=f"{setting} should be SCHEME://") as exc_info:
            choose_proxy(SERVER, proxy_url)
        assert "hunter2" not in str(exc_info.value)
    assert choose_proxy("https://127.0.0.1") is None
