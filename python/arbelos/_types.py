"""Names for the values that no static type describes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

# A traced array, or anything that NumPy makes an array of.
Array: TypeAlias = Any
# Any nesting of tuples, lists, dicts, None and structs.
Tree: TypeAlias = Any
# Anything that `np.dtype` takes.
Dtype: TypeAlias = Any
Func: TypeAlias = Callable[..., Any]
Shape: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None
Numbers: TypeAlias = int | Sequence[int] | None
Names: TypeAlias = str | Sequence[str] | None
