"""Where a function runs."""

import functools
import importlib.util
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from . import _core
from ._types import Tree
from .error import DeviceError


class _Outermost(threading.local):
    """The device of the function that this thread's open traces are part of."""

    device = "cpu"


_outermost = _Outermost()


@functools.cache
def _open_device() -> None:
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    _core.open_device([path.parent for root in roots for path in Path(root).rglob("*nvrtc*")])


def check_name(device: str) -> str:
    if device not in ("cpu", "cuda"):
        raise DeviceError(f"there is no back end for the device {device!r}; use 'cpu' or 'cuda'")
    return device


def check_available(device: str) -> None:
    if check_name(device) == "cuda":
        _open_device()


@contextmanager
def tracing_for(device: str) -> Iterator[None]:
    before = _outermost.device
    _outermost.device = before if _core.is_tracing() else device
    try:
        yield
    finally:
        _outermost.device = before


def check_caller(name: str) -> None:
    """A function for the GPU, which is called in a trace, runs wherever that trace does."""
    if _outermost.device != "cuda":
        raise DeviceError(
            f"{name} is compiled for 'cuda', but is called from code that runs on the CPU.\n"
            "Compile the outermost function with device='cuda', or this one without."
        )


def on_host(tree: Tree) -> Tree:
    """`tree` with copies of its arrays that are on the GPU."""
    leaves, structure = _core.flatten(tree)
    return structure.unflatten(
        np.asarray(_core.DeviceArray(x)) if _core.is_on_device(x) else x for x in leaves
    )


def stand_ins(tree: Tree) -> Tree:
    """`tree` for tracing, with NumPy arrays in place of those on the GPU."""
    leaves, structure = _core.flatten(tree)
    views = [_core.DeviceArray(leaf) if _core.is_on_device(leaf) else None for leaf in leaves]
    if all(view is None for view in views):
        return tree
    return structure.unflatten(
        leaf if view is None else np.empty(view.shape, view.dtype)
        for leaf, view in zip(leaves, views, strict=True)
    )
