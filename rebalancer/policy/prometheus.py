"""The policy's `prometheus` section: where usage is queried, and with which token."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from rebalancer.cluster.addresses import is_loopback
from rebalancer.policy.values import Name, Percent, Seconds, Section

_MIN_WINDOW_SECONDS, _MAX_WINDOW_SECONDS = 600, 31 * 86400
_LabelName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class SecretReference(Section):
    namespace: Name = Field(description="The Secret's namespace.")
    name: Name = Field(description="The Secret's name.")


class UsageHistory(Section):
    """The statistic that `usage: history` takes as a pod's usage."""

    percentile: Percent = Field(95, description="The percentile of each pod's cpu and memory usage, from 50 to 100.")
    window: Seconds = Field(86400, description="The time range of the percentile, from 10m to 31d.")
    match_labels: dict[_LabelName, str] = Field(
        {}, description="Labels that select this cluster's series, on a server that stores several clusters."
    )

    @field_validator("percentile")
    @classmethod
    def _check_percentile(cls, percentile: float) -> float:
        if percentile < 50:
            raise ValueError("should be from 50 to 100, such as 95")
        return percentile

    @field_validator("window")
    @classmethod
    def _check_window(cls, window: float) -> float:
        if not _MIN_WINDOW_SECONDS <= window <= _MAX_WINDOW_SECONDS:
            raise ValueError("should be from 10m to 31d")
        return window


class Prometheus(Section):
    """The server for `usage: history` and `usage: prometheus`. No token is sent unless one is named here."""

    url: str = Field(description="The server's address. With a token, it must be https or on loopback.")
    token_file: str = Field("", description="A file that contains a bearer token.")
    token_secret: SecretReference | None = Field(
        None, description="A Secret that contains a bearer token under the key `prometheusAuthToken`."
    )
    ca_file: str = Field("", description="A PEM file of the CAs to trust. If omitted, the system's and the cluster's.")
    history: UsageHistory = Field(UsageHistory(), description="The settings of `usage: history`.")

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not url.isprintable() or " " in url or "\\" in url:
            raise ValueError("should be an address such as https://prometheus.monitoring:9090")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("should have no user, password, query or fragment, since the address is shown in reports")
        return url

    @model_validator(mode="after")
    def _check_token(self) -> Self:
        if self.token_file and self.token_secret:
            raise ValueError("give tokenFile or tokenSecret, not both")
        parts = urlsplit(self.url)
        if (self.token_file or self.token_secret) and parts.scheme != "https" and not is_loopback(parts.hostname or ""):
            raise ValueError("a token is sent only over https or to a loopback address: change the url")
        return self

    @model_validator(mode="after")
    def _check_ca_file(self) -> Self:
        if self.ca_file and not (urlsplit(self.url).scheme == "https" and self.ca_file.isprintable()):
            raise ValueError("caFile should be a path, and needs an https url")
        return self
