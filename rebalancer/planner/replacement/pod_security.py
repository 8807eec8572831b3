"""The Pod Security Standards. After a namespace's label changes, they can reject a pod that they once admitted."""

from collections.abc import Iterator

from rebalancer.cluster.api.meta import Labels
from rebalancer.cluster.api.pods import PodSpec
from rebalancer.cluster.api.security import PodSecurityContext, SecurityContext
from rebalancer.cluster.snapshot import parse_minor_version

ENFORCE = "pod-security.kubernetes.io/enforce"
_ENFORCE_VERSION = f"{ENFORCE}-version"

_BASELINE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
# These two map each value to the minor version from which it is allowed.
_SELINUX_TYPES = {"": 0, "container_t": 0, "container_init_t": 0, "container_kvm_t": 0, "container_engine_t": 31}
_SAFE_SYSCTLS = {"kernel.shm_rmid_forced": 0} | {
    f"net.ipv4.{name}": min_minor_version
    for min_minor_version, names in {
        0: ("ip_local_port_range", "tcp_syncookies", "ping_group_range", "ip_unprivileged_port_start"),
        27: ("ip_local_reserved_ports",),
        29: ("tcp_keepalive_time", "tcp_fin_timeout", "tcp_keepalive_intvl", "tcp_keepalive_probes"),
        32: ("tcp_rmem", "tcp_wmem"),
        37: ("tcp_slow_start_after_idle", "tcp_notsent_lowat"),
    }.items()
    for name in names
}


def list_violations(spec: PodSpec, namespace_labels: Labels, cluster_minor_version: int) -> list[str]:
    """Returns the violations by `spec` of the level in `namespace_labels`.

    As in the API server, an unknown level is restricted.
    """
    level = namespace_labels.get(ENFORCE, "privileged")
    if level == "privileged":
        return []
    pinned_version = parse_minor_version(namespace_labels.get(_ENFORCE_VERSION, "latest"))
    minor_version = cluster_minor_version if pinned_version is None else min(pinned_version, cluster_minor_version)
    results = [
        *_iter_baseline_violations(spec, minor_version),
        *(() if level == "baseline" else _iter_restricted_violations(spec, minor_version)),
    ]
    return list(dict.fromkeys(results))


def _list_container_contexts(spec: PodSpec) -> list[SecurityContext]:
    return [container.security_context for container in spec.containers + spec.init_containers]


def _list_all_contexts(spec: PodSpec) -> list[PodSecurityContext | SecurityContext]:
    return [spec.security_context, *_list_container_contexts(spec)]


def _is_relaxed_by_user_namespace(spec: PodSpec, minor_version: int) -> bool:
    return minor_version >= 35 and not spec.host_users


def _iter_baseline_violations(spec: PodSpec, minor_version: int) -> Iterator[str]:
    if spec.host_network or spec.host_pid or spec.host_ipc:
        yield "host namespaces"
    if any(volume.host_path for volume in spec.volumes):
        yield "hostPath volumes"
    if any(port.host_port for container in spec.containers + spec.init_containers for port in container.ports):
        yield "host ports"
    for sysctl in spec.security_context.sysctls:
        if _SAFE_SYSCTLS.get(sysctl.name, minor_version + 1) > minor_version:
            yield f"the sysctl {sysctl.name}"
    for container in _list_container_contexts(spec):
        if container.privileged:
            yield "privileged containers"
        if not _BASELINE_CAPABILITIES.issuperset(container.capabilities.add):
            yield "added capabilities"
        if container.proc_mount != "Default" and not _is_relaxed_by_user_namespace(spec, minor_version):
            yield "procMount"
    for context in _list_all_contexts(spec):
        options = context.se_linux_options
        if options.user or options.role or _SELINUX_TYPES.get(options.type, minor_version + 1) > minor_version:
            yield "seLinuxOptions"
        if context.windows_options.host_process:
            yield "hostProcess"
        if context.app_armor_profile and context.app_armor_profile.type == "Unconfined":
            yield "an unconfined appArmorProfile"
        if minor_version >= 19 and context.seccomp_profile and context.seccomp_profile.type == "Unconfined":
            yield "an unconfined seccompProfile"


def _iter_restricted_violations(spec: PodSpec, minor_version: int) -> Iterator[str]:
    pod_context, container_contexts = spec.security_context, _list_container_contexts(spec)
    if any(volume.is_inline_disk or volume.is_inline_share for volume in spec.volumes):
        yield "restricted volume types"
    if any(container.proc_mount != "Default" for container in container_contexts):
        yield "procMount"
    if not _is_relaxed_by_user_namespace(spec, minor_version):
        is_denied = any(context.run_as_non_root is False for context in _list_all_contexts(spec))
        if is_denied or not (
            pod_context.run_as_non_root or all(container.run_as_non_root for container in container_contexts)
        ):
            yield "no runAsNonRoot: true"
        if minor_version >= 23 and any(context.run_as_user == 0 for context in _list_all_contexts(spec)):
            yield "runAsUser: 0"
    if minor_version >= 25 and spec.os.name == "windows":
        return
    for container in container_contexts:
        if minor_version >= 8 and container.allow_privilege_escalation:
            yield "no allowPrivilegeEscalation: false"
        if minor_version >= 19 and not (pod_context.seccomp_profile or container.seccomp_profile):
            yield "no seccompProfile"
        if minor_version >= 22 and "ALL" not in container.capabilities.drop:
            yield "no capabilities.drop: [ALL]"
        if minor_version >= 22 and set(container.capabilities.add) - {"NET_BIND_SERVICE"}:
            yield "added capabilities"
