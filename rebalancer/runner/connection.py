"""Connects to the API server that the `Settings` select."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from rebalancer.errors import InputError
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.credentials import Credentials, load_credentials
from rebalancer.kube.transport.impersonation import apply_impersonation
from rebalancer.runner.settings import Settings


@contextmanager
def connect_to_cluster(settings: Settings) -> Iterator[Api]:
    if settings.snapshot:
        raise InputError("this command needs a live cluster, and does not accept --snapshot")

    def load_configured_credentials() -> Credentials:
        credentials = load_credentials(settings.kubeconfig, settings.context, settings.service_account_dir)
        return apply_impersonation(credentials, settings.as_user, settings.as_uid, settings.as_group)

    with closing(Api(load_configured_credentials, settings.qps, settings.request_timeout)) as api:
        api.fetch_server_version()
        yield api
