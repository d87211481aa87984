"""Every transform over every kind of step on every back end: the right answer, or a listed refusal.

What is right is the plain function on the interpreter, with finite differences of it.
"""

import ctypes
import functools
import os
import pickle
import subprocess
from pathlib import Path
from unittest import mock

import arbelos as ab
import numpy as np
import pytest
from exported import tool
from kinds import KINDS, X
from numpy.testing import assert_allclose, assert_array_equal
from oracle import NO_GPU, difference

V, BATCH = np.array([0.5, -1.0, 0.25]), X * np.linspace(0.99, 1.01, 9)[:, None]
MANUAL = (Path(__file__).parents[1] / "docs" / "back-ends.md").read_text()


def smooth(x):
    """The operations, less those that a finite difference sees otherwise: float32 and no slope."""
    return np.delete(KINDS["operations"](x), -3)


def explicit(x):
    return ab.odeint(lambda t, y: -x * y, (0, 1), np.ones(3), "tsit45", rtol=1e-10, atol=1e-10)


def controlled(x):
    return (
        ab.ControlProblem(
            lambda k, y, u, p: np.sin(y) + p[0] * u,
            3,
            x[0],
            0.0,
            x[1:],
            residuals=lambda k, y, u, p: [y - p[1], u],
            u_bounds=(-9, 9),
        )
        .solve(options={"tol": 1e-13})
        .x[1:]
    )


def called_back(x):
    return ab.callback(np.sin, x, x)


STEPS = KINDS | {
    "operations": smooth,
    "small root": lambda x: ab.root(lambda y: y**3 + y - x, np.zeros(3)),
    "tsit45": explicit,
    "radau5": lambda x: ab.discretize(lambda t, y, u, p: -y * y, 0.1, "radau5")(0.0, x, 0, 0),
    "table": lambda x: ab.interpolant([np.arange(5.0)], np.arange(5.0) ** 4, "bspline")(x),
    "control": controlled,
    "callback": called_back,
}


@functools.cache
def truth(step):
    with mock.patch.dict(os.environ, ARBELOS_BACKEND="interpreter"):
        f = ab.compile(STEPS[step])
        slope = difference(f, X)
        bend = difference(lambda x: difference(lambda y: f(y).sum(), x, 4e-4), X, 4e-4)
        return f(X), slope, bend, np.stack([f(x) for x in BATCH])


def total(f):
    return lambda x: np.sum(f(x))


# Each has a function of the step and of `x`, and what that must be.
TRANSFORMS = {
    "compile": (lambda f, x: f(x), lambda y, J, H, Y: y),
    "jvp": (lambda f, x: ab.jvp(f)(x, V), lambda y, J, H, Y: J @ V),
    "grad": (lambda f, x: ab.grad(total(f))(x), lambda y, J, H, Y: J.sum(0)),
    "jac": (lambda f, x: ab.jac(f)(x), lambda y, J, H, Y: J),
    "hess": (lambda f, x: ab.hess(total(f))(x), lambda y, J, H, Y: H),
    "sparse jac": (lambda f, x: ab.jac(f, sparse=True)(x).toarray(), lambda y, J, H, Y: J),
    "sparse hess": (lambda f, x: ab.hess(total(f), sparse=True)(x).toarray(), lambda y, J, H, Y: H),
    "vmap": (lambda f, x: ab.vmap(f)(BATCH / X * x), lambda y, J, H, Y: Y),
    "grad of vmap": (
        lambda f, x: ab.grad(total(ab.vmap(f)))(np.tile(x, (9, 1))),
        lambda y, J, H, Y: np.tile(J.sum(0), (9, 1)),
    ),
    "grad of scan and cond": (
        lambda f, x: ab.grad(
            lambda x: ab.scan(
                lambda c, k: (c + ab.cond(k > 0, total(f), np.sum, x), ()), 0.0, length=3
            )[0]
        )(x),
        lambda y, J, H, Y: 2 * J.sum(0) + 1,
    ),
}
FORWARD = "compile", "vmap"


def on_cpu(name):
    def run(f, folder):
        with mock.patch.dict(os.environ, ARBELOS_BACKEND=name):
            return ab.compile(f)(X)

    return run


def from_a_file(f, folder):
    ab.save(f, folder / "f.arb", X)
    return pickle.loads(pickle.dumps(ab.load(folder / "f.arb")))(X)


def as_c(f, folder):
    def cell(x):
        return f(x)

    source = ab.codegen(cell, (X,), float_type=np.float64, output_dir=folder)[1]
    with source.open("a") as file:
        file.write("const size_t room = sizeof(cell_work_t);\n")
    flags = "-include", "stddef.h", "-ffp-contract=off", "-shared", "-fPIC"
    subprocess.run([tool("gcc"), *flags, source, "-lm", "-o", folder / "f.so"], check=True)
    library, result = ctypes.CDLL(folder / "f.so"), np.zeros_like(ab.compile(f)(X))
    work = np.zeros(ctypes.c_size_t.in_dll(library, "room").value // 8 + 1)
    assert library.cell_step(X.ctypes, result.ctypes, work.ctypes) == 0
    return result


def on_the_gpu(f, folder):
    return ab.compile(f, device="cuda")(X)


# Each has its column in the manual's table, and the error that it refuses with.
BACK_ENDS = {name: (on_cpu(name), "CPU", ()) for name in ab._core.backends()} | {
    "file": (from_a_file, "File", ab.FileError),
    "c": (as_c, "C", ab.CodegenError),
    "cuda": (on_the_gpu, "CUDA", ab.DeviceError),
}
# The row of the manual's table that each step falls in, where that is not the first.
ROWS = {
    "large matrices": "`qr`, `eigh`",
    "roots": "`root` with a sparse",
    "flows": "The other integrators",
    "adjoint": "The other integrators",
    "optima": "`minimize`",
    "control": "`ControlProblem`",
    "callback": "`callback`",
}


def is_listed_as_refused(step, column):
    rows = [[*map(str.strip, line.split("|"))] for line in MANUAL.splitlines() if line[:1] == "|"]
    row = next(row for row in rows if row[1].startswith(ROWS.get(step, "NumPy's functions")))
    return {"yes": False, "no": True}[row[rows[0].index(column)]]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_cell_is_right_or_refused_as_the_manual_says(transform, step, tmp_path):
    apply, expected = TRANSFORMS[transform]
    f = functools.partial(apply, STEPS[step])
    if step == "callback" and transform not in FORWARD:
        with pytest.raises(ab.TraceError, match="custom_jvp"):
            ab.compile(f)(X)
        return
    first = on_cpu("interpreter")(f, tmp_path)
    wanted, tolerance = expected(*truth(step)), 3e-3 if "hess" in transform else 1e-4
    assert_allclose(first, wanted, tolerance, tolerance * (1 + np.abs(wanted).max()) / 10)
    for name, (run, column, refusal) in BACK_ENDS.items():
        if name == "interpreter" or (name == "cuda" and NO_GPU):
            continue
        if is_listed_as_refused(step, column):
            with pytest.raises(refusal):
                run(f, tmp_path)
        elif column in ("CPU", "File"):
            assert_array_equal(run(f, tmp_path), first, name)
        else:
            assert_allclose(run(f, tmp_path), first, 1e-8, 1e-8, err_msg=name)
