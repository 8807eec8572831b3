"""The security context fields that the Pod Security Standards check."""

from typing import Annotated

from rebalancer.cluster.api.meta import ApiStruct


class Capabilities(ApiStruct, frozen=True):
    add: Annotated[tuple[str, ...], 1] = ()
    drop: Annotated[tuple[str, ...], 2] = ()


class SeLinuxOptions(ApiStruct, frozen=True):
    user: Annotated[str, 1] = ""
    role: Annotated[str, 2] = ""
    type: Annotated[str, 3] = ""


class Profile(ApiStruct, frozen=True):
    """A seccomp or AppArmor profile."""

    type: Annotated[str, 1] = ""
    localhost_profile: Annotated[str, 2] = ""


class WindowsOptions(ApiStruct, frozen=True):
    host_process: Annotated[bool, 4] = False


class Sysctl(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""


class SecurityContext(ApiStruct, frozen=True):
    capabilities: Annotated[Capabilities, 1] = Capabilities()
    privileged: Annotated[bool, 2] = False
    se_linux_options: Annotated[SeLinuxOptions, 3] = SeLinuxOptions()
    run_as_user: Annotated[int | None, 4] = None
    run_as_non_root: Annotated[bool | None, 5] = None
    allow_privilege_escalation: Annotated[bool, 7] = True
    proc_mount: Annotated[str, 9] = "Default"
    windows_options: Annotated[WindowsOptions, 10] = WindowsOptions()
    seccomp_profile: Annotated[Profile | None, 11] = None
    app_armor_profile: Annotated[Profile | None, 12] = None


class PodSecurityContext(ApiStruct, frozen=True):
    se_linux_options: Annotated[SeLinuxOptions, 1] = SeLinuxOptions()
    run_as_user: Annotated[int | None, 2] = None
    run_as_non_root: Annotated[bool | None, 3] = None
    sysctls: Annotated[tuple[Sysctl, ...], 7] = ()
    windows_options: Annotated[WindowsOptions, 8] = WindowsOptions()
    seccomp_profile: Annotated[Profile | None, 10] = None
    app_armor_profile: Annotated[Profile | None, 11] = None
