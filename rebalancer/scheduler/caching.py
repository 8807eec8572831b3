"""Per-instance method caches that create no reference cycle.

The garbage collector is disabled during a pass, so a cycle would keep a whole placement in memory.
"""

import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from types import MethodType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def cache_method(method: Callable[P, R], max_size: int | None) -> Callable[P, R]:
    """Returns an LRU cache of the bound `method`, which its instance may store.

    The cache references the instance weakly, so it must not outlive the instance.
    """
    assert isinstance(method, MethodType), f"{method} is not a bound method"
    cached: Callable[..., R] = lru_cache(max_size)(partial(method.__func__, weakref.proxy(method.__self__)))
    return cached
