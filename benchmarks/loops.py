"""Loops over small matrices on one thread: a Riccati sweep beside BLASFEO, and a ring buffer."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import sizes  # sets the threads, before anything reads them

# isort: split
import arbelos as ab
import casadi
import numba
import numpy as np
from measure import race, report_speed

# The matrices are packed once, outside the time. `stage` holds B and then A, both transposed.
SWEEP = """
#include <blasfeo.h>
static struct blasfeo_dmat stage[50], cost, p, product, m;
static int n, u;

void set_up(int states, int inputs, double *stages, double *costs) {
    n = states, u = inputs;
    for (int k = 0; k < 50; k++) {
        blasfeo_allocate_dmat(u + n, n, stage + k);
        blasfeo_pack_dmat(u + n, n, stages + k * n * (u + n), u + n, stage + k, 0, 0);
    }
    blasfeo_allocate_dmat(u + n, u + n, &cost);
    blasfeo_allocate_dmat(u + n, u + n, &m);
    blasfeo_allocate_dmat(u + n, n, &product);
    blasfeo_allocate_dmat(n, n, &p);
    blasfeo_pack_dmat(u + n, u + n, costs, u + n, &cost, 0, 0);
}

void sweep(double *out) {
    blasfeo_dgecp(n, n, &cost, u, u, &p, 0, 0);
    for (int k = 0; k < 50; k++) {
        blasfeo_dgemm_nt(u + n, n, n, 1, stage + k, 0, 0, &p, 0, 0, 0, &m, 0, 0, &product, 0, 0);
        blasfeo_dsyrk_ln(u + n, n, 1, &product, 0, 0, stage + k, 0, 0, 1, &cost, 0, 0, &m, 0, 0);
        blasfeo_dpotrf_l_mn(u + n, u, &m, 0, 0, &m, 0, 0);
        blasfeo_dgecp(n, u, &m, u, 0, &product, 0, 0);
        blasfeo_dgecp(n, n, &m, u, u, &p, 0, 0);
        blasfeo_dsyrk_ln(n, u, -1, &product, 0, 0, &product, 0, 0, 1, &p, 0, 0, &p, 0, 0);
        blasfeo_dtrtr_l(n, &p, 0, 0, &p, 0, 0);
    }
    blasfeo_unpack_dmat(n, n, &p, 0, 0, out, n);
}
"""


def blasfeo() -> ctypes.CDLL:
    """The sweep on the BLASFEO in CasADi's wheel, which is built from portable C."""
    home = Path(casadi.__file__).parent
    headers = next(home.glob("include/**/blasfeo.h")).parent
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", "-O2", "-shared", "-fPIC", "-xc", "-", f"-I{headers}", f"-L{home}"]
        command += ["-lblasfeo", f"-Wl,-rpath,{home}", "-o", f"{folder}/sweep.so"]
        subprocess.run(command, input=SWEEP, text=True, check=True)
        return ctypes.CDLL(f"{folder}/sweep.so")


def riccati(library: ctypes.CDLL, states: int, inputs: int) -> None:
    case, out = sizes.riccati(states, inputs), np.zeros((states, states))
    a, b, q, r = case.args
    costs = np.block([[r, np.zeros((inputs, states))], [np.zeros((states, inputs)), q]])
    library.set_up(states, inputs, np.concatenate([b, a], 2).ctypes, costs.ctypes)
    sweep = partial(library.sweep, ctypes.c_void_p(out.ctypes.data))
    calls: dict[str, Callable[[], Any]] = {
        "Arbelos": partial(ab.compile(case.ours or case.plain), *case.args),
        "BLASFEO": lambda: (sweep(), out)[1],
    }
    work = f"Riccati sweep of 50 stages, {states} states and {inputs} inputs"
    report_speed(work, race(calls, seconds=0.01), ["BLASFEO"], 1 / 1.25)


def moving_average(x: Any, width: int) -> Any:
    ring, total, out = np.zeros(width), 0.0, np.zeros(len(x))
    for k in range(len(x)):
        total += x[k] - ring[k % width]
        ring[k % width] = x[k]
        out[k] = total / width
    return out


def ring_buffer(width: int) -> None:
    x = np.random.default_rng(0).normal(size=100_000)
    made = {"Arbelos": ab.compile(moving_average), "Numba": numba.njit(moving_average)}
    times = race({name: partial(func, x, width) for name, func in made.items()}, seconds=0.01)
    per_step = {name: seconds / len(x) for name, seconds in times.items()}
    report_speed(f"A step on a ring buffer of {width} numbers", per_step, ["Numba"], 1)


if __name__ == "__main__":
    library = blasfeo()
    for states, inputs in (4, 1), (8, 2), (13, 4), (20, 3), (33, 3), (40, 10):
        riccati(library, states, inputs)
    for width in 10, 250, 1000:
        ring_buffer(width)
