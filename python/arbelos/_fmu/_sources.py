"""An FMU's C: `codegen`'s files for the model, and tables that describe it to the runtime."""

import math
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .._codegen import codegen
from ..error import CodegenError, TraceError
from ._description import Export
from ._model import UNKNOWNS, Program
from ._variables import TYPES

RUNTIME, STANDARD = (Path(__file__).with_name(name) for name in ("runtime", "standard"))

# What the log says of each check in the generated code. Any other is given by its name.
FAULTS = {
    "raised": "an assert or a raise statement of the model was reached",
    "index": "an index is out of bounds",
    "singular": "a matrix is singular",
    "indefinite": "a matrix is not positive definite",
    "no_root": "Newton's method found no root",
    "stalled": "the step size collapsed, or the state is not finite",
    "too_many_steps": "the integration took a million steps. If the model is stiff, export it with"
    ' method="radau5".',
    "sliding": "the model chatters in a sliding mode, in which both sides of a switch push the"
    " state back onto it",
}


def _string(words: str) -> str:
    """Words for the log, as a C literal in which every byte that could mean something is an escape.

    In the log, a single `#` would begin a value reference.
    """
    words = words.replace("#", "##")
    plain = re.compile(r"[\w .,()\[\]=']", re.ASCII).match
    return '"' + "".join(chr(x) if plain(chr(x)) else f"\\{x:03o}" for x in words.encode()) + '"'


def _real(value: float) -> str:
    return repr(float(value)).replace("inf", "(double)INFINITY")


def _whole(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else str(value)


def _table(declaration: str, items: Iterable[str]) -> str:
    return f"static const {declaration} = {{\n" + "".join(f"    {x},\n" for x in items) + "};\n"


class Sources:
    """The folder `sources` of an FMU, as it is written."""

    def __init__(self, export: Export, folder: Path) -> None:
        self.export, self.folder = export, folder
        # By job, the name of each program, and its counts of further numbers and of results.
        self.programs: dict[str, tuple[str, int, int, int]] = {}
        model, groups = export.model, export.model.groups
        for role in UNKNOWNS:
            if groups[role].reals or groups[role].wholes:
                counts = len(groups[role].reals), len(groups[role].wholes)
                self._add(f"{role}S", self._evaluation(role), 0, *counts)
        if export.integration:
            self._add("ADVANCE", model.advance(export.integration), 1, len(groups["STATE"].reals))
        reals, knowns = groups["INDICATOR"].reals.stop, groups["PARAMETER"].reals.stop
        for job, func, count in (
            ("TANGENT", model.tangent, reals),
            ("ADJOINT", model.adjoint, knowns),
        ):
            try:
                self._add(job, func, reals, count)
            except (CodegenError, TraceError):
                # The model itself has been exported, so it is this derivative that has no C form.
                continue

    def _evaluation(self, role: str) -> Program:
        return lambda real, whole, extra: self.export.model.evaluate(role, real, whole)

    def _add(self, job: str, func: Program, extras: int, reals: int, wholes: int = 0) -> None:
        name = f"{self.export.identifier.lower()}_{job.lower()}"
        examples = *map(np.zeros_like, self.export.model.starts), np.zeros(extras + 1)
        codegen(
            func,
            examples,
            return_names=["real", "whole"],
            float_type=np.float64,
            int_type=np.int64,
            output_dir=self.folder,
            name=name,
        )
        self.programs[job] = name, extras, reals, wholes

    def _faults(self) -> list[str]:
        code = "".join(path.read_text() for path in sorted(self.folder.glob("*.c")))
        names = {int(k): name for k, name in re.findall(r"return (\d+); /\* (\w+) \*/", code)}
        words = {k: FAULTS.get(x, f"the model's check `{x}` failed") for k, x in names.items()}
        return [_string(words[k]) if k in words else "NULL" for k in range(max([0, *words]) + 1)]

    def _program(self, job: str) -> str:
        if job not in self.programs:
            return "{NULL, 0, 0, 0}"
        name, group = self.programs[job][0], self.export.model.groups.get(job.removesuffix("S"))
        offsets = f"{group.reals.start}, {group.wholes.start}" if group else "0, 0"
        return f"{{{name}_run, sizeof({name}_memory), {offsets}}}"

    def finish(self, token: str) -> None:
        """Writes the file that makes the programs an FMU, and the runtime that it includes."""
        export, model, how = self.export, self.export.model, self.export.integration
        last, state = model.groups["INDICATOR"], model.groups["STATE"]
        constants = {
            "TOKEN": f'"{token}"',
            "MODEL_EXCHANGE": int("model_exchange" in export.interfaces),
            "CO_SIMULATION": int("co_simulation" in export.interfaces),
            "REALS": last.reals.stop,
            "WHOLES": last.wholes.stop,
            "REAL_STATES": len(state.reals),
            "WHOLE_STATES": len(state.wholes),
            "INDICATOR_COUNT": len(last.reals),
            "PERIOD": _real(model.period or 0),
            "IS_DOUBLING": int(bool(how and how.method != "tsit45")),
            "RTOL": _real(how.rtol if how else 0),
            "MAX_STEP_SIZE": _real(how and how.max_step_size or math.inf),
        }
        variables = (
            f"{{{_string(export.name_of(x))}, {x.role}, Type_{TYPES[x.dtype.name]}, {x.offset},"
            f" {x.size}, {_real(x.nominal)}, {int(export.feeds_through(x))}}}"
            for x in export.variables + export.hidden
        )
        jobs = "RATES", "OUTPUTS", "INDICATORS", "ADVANCE", "TANGENT", "ADJOINT"
        programs = self.programs.values()
        parts = [
            f"/* {export.identifier}: an FMU, generated by Arbelos. */\n"
            f"#ifndef FMI3_FUNCTION_PREFIX\n#define FMI3_FUNCTION_PREFIX {export.identifier}_\n"
            "#endif\n",
            "".join(f'#include "{name}.h"\n' for name, *_ in programs),
            "".join(f"#define {name} {value}\n" for name, value in constants.items()),
            '#include "fmu_types.h"\n',
            "".join(f"ADAPT({', '.join(map(str, each))})\n" for each in programs),
            _table("Program PROGRAMS[]", map(self._program, jobs)),
            _table("Variable VARIABLES[]", variables),
            _table("double REAL_STARTS[]", map(_real, model.starts[0])),
            _table("int64_t WHOLE_STARTS[]", map(_whole, model.starts[1].tolist())),
            _table("double ATOL[]", map(_real, how.atol if how else [0])),
            _table("char *const FAULTS[]", self._faults()),
            "".join(f'#include "fmu_{x}.h"\n' for x in ("instance", "variables", "time", "absent")),
        ]
        (self.folder / f"{export.identifier}.c").write_text("\n".join(parts), newline="\n")
        for path in RUNTIME.glob("*.h"):
            (self.folder / path.name).write_bytes(path.read_bytes())


def build(identifier: str, root: Path) -> None:
    """Compiles the sources under `root` into its folder `binaries`, for this machine."""
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(x := platform.machine().lower(), x)
    system = platform.system().lower()
    suffix = {"win32": "dll", "darwin": "dylib"}.get(sys.platform, "so")
    library = Path("binaries", f"{machine}-{system}", f"{identifier}.{suffix}")
    (root / library).parent.mkdir(parents=True)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = "-std=c99 -O2 -ffp-contract=off -fPIC -shared -fvisibility=hidden".split()
    # Relative paths keep the temporary folder's name out of the binary.
    files = sorted(f"sources/{path.name}" for path in (root / "sources").glob("*.c"))
    command = [*compiler, *flags, "-DFMI3_OVERRIDE_FUNCTION_PREFIX", f"-I{STANDARD}", *files]
    try:
        done = subprocess.run([*command, "-lm", "-o", library], cwd=root, capture_output=True)
    except OSError as error:
        raise CodegenError(
            f"the C compiler `{compiler[0]}` cannot be run: {error.strerror}.\n"
            "Name one in the variable CC, or pass binary=False for an FMU of sources alone."
        ) from None
    if done.returncode:
        raise CodegenError(f"the C compiler failed:\n{done.stderr.decode(errors='replace'):.4000}")
