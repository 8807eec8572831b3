"""TLS settings that accept the certificates which kubectl accepts, on every version of Python."""

import ssl

from urllib3.util import create_urllib3_context

from rebalancer.kube.transport.errors import KubeError


def create_tls_context(ca_file: str | None, *, system_roots: bool) -> ssl.SSLContext:
    """Returns a context that verifies a server's name, and its chain against `ca_file` and, if `system_roots`, the
    system's CAs.
    """
    # From Python 3.13 the default flags are strict, and reject older clusters' CAs, which have no key identifiers. As
    # in Go, a chain may end at any certificate in the file, self-signed or not.
    context = create_urllib3_context(verify_flags=ssl.VERIFY_X509_PARTIAL_CHAIN)
    if system_roots:
        context.load_default_certs()
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except ssl.SSLError:
            raise KubeError(f"the certificate authority {ca_file} contains no PEM certificate") from None
        except OSError as error:
            raise KubeError(f"cannot read {ca_file}: {error.strerror}") from None
    return context


def get_verify_error(error: BaseException) -> str | None:
    """Returns the certificate verification message in `error` or an error that it wraps, or None if there is none."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return error.verify_message.rstrip(".")
    # urllib3 stores a wrapped error in `args`.
    return next((get_verify_error(argument) for argument in error.args if isinstance(argument, BaseException)), None)
