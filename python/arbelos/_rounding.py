"""How far an export in `float` is from the result in `double`, on sample inputs."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import _core
from ._types import Array
from .error import ShapeDtypeError


class Rounding(NamedTuple):
    """The error of one result in `float`. It is infinite if `float` alone fails or overflows."""

    # The largest difference in any element and sample.
    absolute: float
    # The largest as a share of the greatest magnitude in its own array.
    relative: float
    # The position of the sample with the largest difference.
    sample: int


class Exported(tuple[Path, Path]):
    """The paths of the header and the source. `rounding` has the error of each result, by name."""

    rounding: dict[str, Rounding]


def _conformed(program: _core.Program, leaves: Sequence[Array], position: int) -> list[Array]:
    found = []
    for leaf, (shape, dtype, _) in zip(map(np.asarray, leaves), program.specs()[0], strict=True):
        if leaf.shape != tuple(shape) or not np.can_cast(leaf.dtype, dtype, "same_kind"):
            raise ShapeDtypeError(
                f"sample {position} has {leaf.dtype} of shape {leaf.shape}, where the example has"
                f" {dtype} of shape {tuple(shape)}"
            )
        found.append(leaf.astype(dtype))
    return found


def measured(
    program: _core.Program, samples: Sequence[Sequence[Array]], counts: Mapping[str, int]
) -> dict[str, Rounding]:
    """`samples` hold the program's inputs, and `counts` says how many outputs have each name."""
    inputs = [_conformed(program, leaves, k) for k, leaves in enumerate(samples)]
    errors, found = (Rounding(*each) for each in _core.rounding_errors(program, inputs)), {}
    for name, count in counts.items():
        own = [Rounding(0.0, 0.0, 0), *itertools.islice(errors, count)]
        worst = max(own, key=lambda error: error.absolute)
        found[name] = worst._replace(relative=max(error.relative for error in own))
    return found
