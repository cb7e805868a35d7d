"""The drop-in for FBGEMM."""

import contextlib
import functools
import importlib
import importlib.machinery
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from serra.torch._fbgemm import jagged, sparse, tables

_PACKAGE = "fbgemm_gpu"


class _LateImportGuard:
    """FBGEMM's libraries abort the process if an operator of theirs is already defined."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == _PACKAGE and importlib.machinery.PathFinder.find_spec(name):
            raise ImportError(
                f"{name} could not be imported when register_as_fbgemm() ran, so Serra has defined "
                "its operators. It can be imported in a new process."
            )


def _load_fbgemm() -> None:
    """Its libraries must define their operators before Serra does, however late it is imported."""
    try:
        importlib.import_module(_PACKAGE)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == _PACKAGE):
            warnings.warn(f"FBGEMM does not load, so Serra runs alone: {error}", stacklevel=4)
        sys.meta_path.insert(0, _LateImportGuard())


@functools.cache
def _register() -> torch.library.Library:
    """The cache also keeps the library, whose registrations would end with it."""
    _load_fbgemm()
    library = torch.library.Library("fbgemm", "FRAGMENT")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for family in (jagged, sparse, tables):
            family.register(library)
    # torch.compile's caches know an operator only by name, and these now mean something else.
    torch.compiler.config.cache_key_tag += "+serra"
    return library


@contextlib.contextmanager
def registered() -> Iterator[None]:
    """For benchmarks and tests, which run FBGEMM and Serra in turns."""
    library = _register()
    try:
        yield
    finally:
        library._destroy()
        _register.cache_clear()


def register_as_fbgemm() -> None:
    """Runs FBGEMM's table lookups, and its sparse-data and jagged operators, on Serra.

    It lasts for the rest of the process. FBGEMM may be absent, or be imported before or after.
    `fbgemm_report()` lists the calls that went back to it.
    """
    _register()
