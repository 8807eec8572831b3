"""Errors whose message is written for the user. The command line prints them without a traceback."""


class RebalancerError(Exception):
    """The operation failed."""

    exit_code = 1


class InputError(RebalancerError):
    """A flag, a policy or a file is invalid. Nothing was changed."""

    exit_code = 2


class PolicyError(InputError):
    """The policy of a pass cannot be loaded. The metrics count this separately from other failures."""


class LeaseHeldError(RebalancerError):
    """Another pass holds the Lease. Nothing was changed."""

    exit_code = 3
