"""Classifies an emptyDir as scratch or data, by the words of its name and mount paths. The default is data.

A word that indicates data overrides every word that indicates scratch.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

_TEMPORARY_WORDS = frozenset({"tmp", "temp", "tmpdir", "tempdir", "tmpfs", "temporary", "scratch", "ephemeral"})
_IPC_WORDS = frozenset({"run", "sock", "socket", "sockets", "uds", "pid", "pids", "shm", "dshm"})
_CACHE_WORDS = frozenset({"cache", "caches"})
_LOG_WORDS = frozenset({"log", "logs"})
_DISPOSABLE_WORDS = _TEMPORARY_WORDS | _IPC_WORDS | _CACHE_WORDS
# An application may keep its only copy of these, so they count only if an init container or an injector writes them.
_GENERATED_WORDS = frozenset(
    {"conf", "config", "configs", "configuration", "cfg", "generated", "rendered", "init", "instrumentation"}
    | {"cert", "certs", "certificates", "tls", "secret", "secrets", "token", "tokens", "credentials"}
)
_GENERIC_DATA_WORDS = frozenset({"data", "storage", "store"})
_DATA_WORDS = _GENERIC_DATA_WORDS | frozenset(
    {"datadir", "datastore", "db", "database", "databases", "sqlite", "state", "persistence", "persistent"}
    | {"wal", "journal", "raft", "binlog", "commitlog", "datalog", "translog", "txlog", "audit"}
    | {"queue", "queues", "spool", "buffer", "buffers", "checkpoint", "checkpoints", "session", "sessions"}
    | {"index", "indexes", "indices", "chunks", "blocks", "snapshot", "snapshots", "backup", "backups"}
    | {"upload", "uploads", "media", "workspace"}
)
_FILLER_WORDS = frozenset({"volume", "vol", "dir", "directory", "folder", "mount", "path", "empty", "emptydir"})

_TEMPORARY_ROOTS = ("/tmp", "/var/tmp")
_STATE_ROOTS = ("/var/lib", "/srv")


class EmptyDirUsage(NamedTuple):
    """How a pod uses an emptyDir that a running container can write. Paths are normalized."""

    name: str
    running_paths: list[str]
    """The writable mounts of containers and sidecars."""
    init_paths: list[str]
    """The writable mounts of the other init containers."""
    is_memory_backed: bool
    application_words: frozenset[str]
    """The words of the running containers' names and image repositories."""


def split_words(text: str) -> list[str]:
    """Splits `text` at punctuation, digits and camel case: `rocksDb-0/WAL` gives rocks, db and wal."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]


def is_scratch(usage: EmptyDirUsage) -> bool:
    """Returns whether the name or every running mount indicates scratch, and neither indicates data."""
    if is_data_name(usage.name) or any(map(_has_data_word, usage.init_paths)):
        return False
    if any(map(_is_data_path, usage.running_paths)):
        return False
    return _is_scratch_name(usage) or all(is_scratch_mount(path, usage) for path in usage.running_paths)


def is_data_name(name: str) -> bool:
    return _contains_data_word(_get_significant_words(name))


def is_scratch_mount(path: str, usage: EmptyDirUsage) -> bool:
    """Returns whether `path` indicates scratch, regardless of the volume's name and its other mounts."""
    if _is_data_path(path):
        return False
    parent, _, basename = path.rpartition("/")
    if parent in _TEMPORARY_ROOTS or (not parent and basename.startswith(".")):
        # A container without a home directory has HOME=/, so its libraries cache in /.<library>. But there and in
        # /tmp, a directory that is named after the application is its default data directory.
        words = _get_significant_words(basename)
        return _ends_with_any(words, _DISPOSABLE_WORDS) or usage.application_words.isdisjoint(words)
    components = [_get_significant_words(component) for component in path.split("/")]
    if any(_ends_with_any(words, _DISPOSABLE_WORDS | _LOG_WORDS) for words in components):
        return True
    # A drop-in directory, or the etc or conf directory under an installation prefix.
    if basename.endswith(".d") or (parent and basename in ("etc", "conf")):
        return True
    if usage.is_memory_backed and parent == "/home":
        return True  # A secret injector caches its token there.
    return _is_generated(split_words(path), usage)


def is_under_any(path: str, directories: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{directory.rstrip('/')}/") for directory in directories)


def _is_scratch_name(usage: EmptyDirUsage) -> bool:
    """Returns whether the volume's name indicates scratch.

    Only its last word counts, since a prefix is often a release's name.
    """
    words = _get_significant_words(usage.name)
    if _ends_with_any(words, _GENERIC_DATA_WORDS):
        return _ends_with_any(words[:-1], _TEMPORARY_WORDS)
    if _ends_with_any(words, _LOG_WORDS):
        return len(words) == 1  # `<application>-logs` may be a commit log.
    return _ends_with_any(words, _DISPOSABLE_WORDS) or _is_generated(words, usage)


def _is_generated(words: list[str], usage: EmptyDirUsage) -> bool:
    # An init container also seeds or chowns an application's state directory, which is often a hidden one.
    if any("/." in path for path in usage.running_paths) and not usage.is_memory_backed:
        return False
    return bool(usage.init_paths or usage.is_memory_backed) and not _GENERATED_WORDS.isdisjoint(words)


def _is_data_path(path: str) -> bool:
    # Many images keep all their state, databases included, in /config.
    if path == "/config" or _has_data_word(path):
        return True
    words = _get_significant_words(path.rpartition("/")[2])
    if is_under_any(path, _STATE_ROOTS):
        return not _ends_with_any(words, _DISPOSABLE_WORDS)
    # Process logs are in `logs` or under /var/log. Message brokers keep their commit log in `<application>-logs`.
    return len(words) > 1 and words[-1] in _LOG_WORDS and words != ["var", "log"] and not path.startswith("/var/log/")


def _has_data_word(path: str) -> bool:
    return _contains_data_word([word for component in path.split("/") for word in [*split_words(component), "/"]][:-1])


def _contains_data_word(words: list[str]) -> bool:
    """Returns whether one of `words` indicates data.

    `data` is not counted in `scratch-data`. A suffix, as in `pgdata` or `rocksdb`, counts in the last word only.
    """
    for previous_word, word in zip(["", *words], words, strict=False):
        is_qualified = word in _GENERIC_DATA_WORDS and previous_word in _TEMPORARY_WORDS | _CACHE_WORDS | _LOG_WORDS
        if word in _DATA_WORDS and not is_qualified:
            return True
    return bool(words) and words[-1] not in _DATA_WORDS and words[-1].endswith(("data", "db"))


def _get_significant_words(text: str) -> list[str]:
    return [word for word in split_words(text) if word not in _FILLER_WORDS]


def _ends_with_any(words: list[str], candidates: frozenset[str]) -> bool:
    return bool(words) and words[-1] in candidates
