"""Applies `--as`, `--as-uid` and `--as-group` to loaded credentials."""

import dataclasses
from collections.abc import Sequence

from rebalancer.errors import InputError
from rebalancer.kube.transport.credentials import Credentials

_USER_HEADER = "Impersonate-User"


def apply_impersonation(
    credentials: Credentials, user: str | None, uid: str | None, groups: Sequence[str]
) -> Credentials:
    """Returns `credentials` with impersonation headers for `user`, `uid` and `groups`.

    As in kubectl, each argument that is set replaces only the same field of the kubeconfig.
    """
    values = [(_USER_HEADER, "--as", user), ("Impersonate-Uid", "--as-uid", uid)]
    values += [("Impersonate-Group", "--as-group", group) for group in groups]
    overrides = []
    for header, flag, value in values:
        if value is None:
            continue
        # The server ignores an empty header, so an unset shell variable would run with the user's own permissions.
        if not (value.strip() and value.isascii() and value.isprintable()):
            raise InputError(f"{flag} needs a name of printable ASCII characters, not {value[:80]!r}")
        overrides.append((header, value))
    headers = [header for header in credentials.headers if header[0] not in dict(overrides)] + overrides
    if overrides and _USER_HEADER not in dict(headers):
        raise InputError("--as-group and --as-uid require --as")
    return dataclasses.replace(credentials, headers=headers)
