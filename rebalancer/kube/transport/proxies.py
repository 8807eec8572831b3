"""Chooses the proxy for the API server by kubectl's rules, which differ from those of Python and its libraries."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote, urlsplit

from rebalancer.cluster.addresses import is_loopback, parse_ip_address
from rebalancer.errors import InputError

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?")
_HOST_AND_PORT = re.compile(r"(?P<host>\[.+\]|[^:]+):(?P<port>[0-9]*)")


@dataclass(frozen=True)
class Proxy:
    """A proxy's address and credentials. The password is omitted from `str` and `repr`."""

    scheme: str
    address: str
    """HOST:PORT."""
    setting: str
    """The variable or kubeconfig field that names this proxy, for error messages."""
    login: tuple[str, str] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"the proxy {self.scheme}://{self.address} (from {self.setting})"


def choose_proxy(server: str, proxy_url: str | None = None) -> Proxy | None:
    """Returns the proxy for `server`, or None. NO_PROXY never overrides `proxy_url`, the kubeconfig's `proxy-url`."""
    if proxy_url:
        return _parse_proxy_url(proxy_url.strip(), "the kubeconfig's proxy-url")
    target = urlsplit(server)
    name, url = _read_environment_variable(f"{target.scheme}_proxy")
    host, port = target.hostname or "", target.port or _DEFAULT_PORTS[target.scheme]
    exemptions = _read_environment_variable("no_proxy")[1].lower().split(",")
    if not url or is_loopback(host) or any(_matches_no_proxy_entry(entry.strip(), host, port) for entry in exemptions):
        return None
    return _parse_proxy_url(url if "://" in url else f"http://{url}", name)


def _read_environment_variable(name: str) -> tuple[str, str]:
    """Returns the spelling and the value of the environment variable `name`. Upper case takes precedence."""
    name = name.upper() if os.environ.get(name.upper()) else name
    return name, os.environ.get(name, "").strip()


def _matches_no_proxy_entry(entry: str, host: str, port: int) -> bool:
    """Returns whether the NO_PROXY `entry` matches `host` and `port`. A malformed entry matches nothing."""
    if entry == "*":
        return True
    if host_port_match := _HOST_AND_PORT.fullmatch(entry):
        if host_port_match["port"] not in ("", str(port)):
            return False
        entry = host_port_match["host"].strip("[]")
    if address := parse_ip_address(host):
        try:
            return address in ip_network(entry, strict=False)
        except ValueError:
            return False
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _parse_proxy_url(url: str, setting: str) -> Proxy:
    """Parses the proxy `url`. An error names only `setting`, since any part of a malformed URL may be the password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        # An @ after the host means that an unescaped /, ? or # has truncated the password.
        is_intact = url.isprintable() and url.count("@") == parts.netloc.count("@")
        if (
            is_intact
            and parts.scheme in _DEFAULT_PORTS
            and (parse_ip_address(host) or _HOST.fullmatch(host))
            and parts.port != 0
        ):
            address = f"{f'[{host}]' if ':' in host else host}:{parts.port or _DEFAULT_PORTS[parts.scheme]}"
            login = None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))
            return Proxy(parts.scheme, address, setting, login)
    raise InputError(
        f"{setting} should be SCHEME://[USER:PASSWORD@]HOST[:PORT], with the scheme http, https, socks5 or socks5h, "
        "and with any /, ?, # or bracket in the user or password percent-encoded"
    )
