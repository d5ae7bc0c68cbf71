"""Compiling with numba, whose disk cache is optional: without it, each process compiles the kernels again."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numba
from numba.core import caching


class Decorator(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function: ...


class _HomeCacheLocator(caching.UserWideCacheLocator):
    def ensure_cache_path(self) -> None:
        # Without a home directory, numba would use "./~/.cache", which another user may have written.
        if not Path(self.get_cache_path()).is_absolute():  # type: ignore[no-untyped-call]
            raise FileNotFoundError("There is no home directory.")
        super().ensure_cache_path()  # type: ignore[no-untyped-call]


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes: Any = (caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, _HomeCacheLocator)


class _OptionalCache(caching.FunctionCache):
    """numba's own cache raises on a full disk, and on a file that a power failure has truncated."""

    _impl_class = _CacheImplementation

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # Unpickling a corrupt file can raise any exception.
            self._remove_index()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except OSError:
            # The index is written first, so it may now refer to code compiled from an older source file.
            self._remove_index()

    def _remove_index(self) -> None:
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()


def compile_kernel(**options: Any) -> Decorator:
    """Return a decorator like `numba.njit(nogil=True, cache=True, **options)` that survives cache errors."""

    def decorate(function: Any) -> Any:
        dispatcher = numba.njit(nogil=True, **options)(function)
        # numba raises RuntimeError if none of its cache directories is writable. The shared temporary
        # directory is no substitute, because cache files are pickles, which run code when they are loaded.
        with suppress(RuntimeError):
            dispatcher._cache = _OptionalCache(function)  # type: ignore[no-untyped-call]
        return dispatcher

    return decorate
