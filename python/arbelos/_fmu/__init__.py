"""Models as functional mock-up units (FMUs) of FMI 3.0.

`_variables` lays the model's trees out in two arrays, and `_model` makes functions of those.
`_sources` exports them by `codegen`, beside the C in `runtime`, which is the same for every model
and implements the interface. `standard` has the interface's own headers, to compile a binary.
"""

import hashlib
import io
import math
import os
import tempfile
import uuid
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import _core
from .._solvers.layout import Layout
from .._types import Func, Tree
from ..error import CodegenError
from ._description import Export, build_description, model_description
from ._model import Integration, Model
from ._sources import Sources, build
from ._variables import text

INTERFACES = "model_exchange", "co_simulation"
# With more states than this, `odeint` has no C form.
MAX_TSIT45_STATES = 256


def _positive(value: float, name: str) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return float(value)


def _offered(model: Model, asked: Sequence[str] | str | None, method: str) -> list[str]:
    """The interfaces that can follow the model's switches. One that was asked for must do so."""
    wanted = [asked] if isinstance(asked, str) else [*(INTERFACES if asked is None else asked)]
    if not wanted or any(each not in INTERFACES for each in wanted):
        raise ValueError(f"interfaces must be one or both of {INTERFACES}, not {asked!r}")
    reasons = {}
    is_blind = "model_exchange" in wanted and model.functions["INDICATOR"] is None
    if not model.period and is_blind and model.has_switches(["RATE", "OUTPUT"]):
        reasons["model_exchange"] = (
            "model exchange, since the model has a switch in the time or the state, which the"
            " importer's solver could step over.\nGive `indicators`, a function whose values change"
            ' sign at the switches, or pass interfaces="co_simulation".'
        )
    is_blind = "co_simulation" in wanted and method != "tsit45"
    if not model.period and is_blind and model.has_switches(["RATE"]):
        reasons["co_simulation"] = (
            f'co-simulation, since the model has a switch, which "{method}" could step over.\nOnly'
            f' "tsit45" finds switches, and it takes up to {MAX_TSIT45_STATES} states.'
        )
    kept = [each for each in wanted if each not in reasons]
    message = "\n".join(f"the FMU cannot offer {reason}" for reason in reasons.values())
    if reasons and (asked is not None or not kept):
        raise CodegenError(message)
    if reasons:
        warnings.warn(message, stacklevel=3)
    return kept


def _zipped(root: Path) -> bytes:
    """The files under `root`, in a fixed order and without their times."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path in sorted(path for path in root.rglob("*") if path.is_file()):
            entry = zipfile.ZipInfo(path.relative_to(root).as_posix())
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return data.getvalue()


def export_fmu(
    dynamics: Func | None,
    path: str | os.PathLike[str],
    x0: Tree = None,
    u: Tree = None,
    p: Tree = None,
    *,
    output: Func | None = None,
    dt: float | None = None,
    indicators: Func | None = None,
    interfaces: Sequence[str] | str | None = None,
    method: str | None = None,
    rtol: float = 1e-8,
    atol: Tree = 1e-10,
    max_step_size: float | None = None,
    arrays: bool = True,
    binary: bool = True,
    name: str | None = None,
    description: str | None = None,
) -> Path:
    """Writes the model `x' = dynamics(t, x, u, p)` as an FMU of FMI 3.0, and returns its path.

    The trees `x0`, `u` and `p` give the states, the inputs and the parameters, with their start
    values. The outputs are `output(t, x, u, p)`, or else the states. With `dt` the model is
    sampled, and `dynamics` gives the next state. `indicators(t, x, u, p)` changes sign at the
    model's switches.

    `interfaces` is "model_exchange", "co_simulation" or both. Co-simulation integrates to `rtol`
    and `atol` by `method`: "tsit45", "rk4", or for stiff models "radau5". `arrays=False` makes a
    scalar variable of each element. `binary=False` writes the sources alone, and needs no compiler.
    """
    path = Path(path)
    for func in dynamics, output, indicators:
        if not (func is None or callable(func)):
            raise TypeError(f"expected a function of (t, x, u, p), not {func!r:.80}")
    if (dynamics is None) != (x0 is None) or dynamics is output is None:
        raise ValueError("give `dynamics` and `x0`, or for a model without states `output` alone")
    if dt is not None and (indicators or method or max_step_size):
        raise ValueError("a sampled model takes no indicators, method or max_step_size")
    if method not in (None, "tsit45", "rk4", "radau5"):
        raise ValueError(f'method must be "tsit45", "rk4" or "radau5", not {method!r}')
    period = None if dt is None else _positive(dt, "dt")
    model = Model((dynamics, output, indicators), (x0, u, p), period)
    count = len(model.groups["STATE"].reals)
    if method == "tsit45" and count > MAX_TSIT45_STATES:
        raise CodegenError(f'"tsit45" takes up to {MAX_TSIT45_STATES} states, not {count}')
    method = method or ("tsit45" if count <= MAX_TSIT45_STATES else "rk4")
    offered, integration = _offered(model, interfaces, method), None
    if "co_simulation" in offered and count and not period:
        atol = Layout.of(model.state, "x0").bound(atol, 1e-10, "atol")
        _positive(np.min(atol), "atol"), _positive(np.max(atol), "atol")
        longest = None if max_step_size is None else _positive(max_step_size, "max_step_size")
        integration = Integration(method, _positive(rtol, "rtol"), atol, longest)
    export = Export(model, text(name or path.stem, "the name"), offered, integration, not arrays)

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        sources = Sources(export, root / "sources")
        # The token stands for all else in the FMU, so it is the same if that is the same.
        token = ""
        for _ in range(2):
            sources.finish(token)
            xml = model_description(export, token, sources.programs, description)
            (root / "modelDescription.xml").write_bytes(xml)
            token = token or f"{{{uuid.UUID(bytes=hashlib.sha256(_zipped(root)).digest()[:16])}}}"
        files = sorted(each.name for each in sources.folder.glob("*.c"))
        xml = build_description(export.identifier, files)
        (sources.folder / "buildDescription.xml").write_bytes(xml)
        if binary:
            build(export.identifier, root)
        path.parent.mkdir(parents=True, exist_ok=True)
        _core.write_file(path, _zipped(root))
    return path
