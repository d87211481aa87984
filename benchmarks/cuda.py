"""The GPU against JAX and CuPy on the same GPU. `--small` only tries the script out."""

import importlib.util
import json
import os
import sys
import tempfile
import time
from typing import Any

import arbelos as ab
import models
import numpy as np
from measure import duration, in_new_process, race, report_ratio, report_speed
from meshes import LARGE, Jax, Mesh, assembling, block_jacobi, fingerprint

IS_SMALL = "--small" in sys.argv
CUBES, POINTS = ((5, 5, 5), 1000) if IS_SMALL else (LARGE, 1_000_000)


def bandwidth() -> float:
    """Bytes read and written each second, by a copy."""
    x = ab.DeviceArray(np.ones(100 * POINTS))
    copy = ab.compile(np.negative, device="cuda")
    return 1600 * POINTS / race({"Arbelos": lambda: copy(x)})["Arbelos"]


def assembly(mesh: Mesh, speed: float) -> None:
    for projection, spaces in ("none", ["vertices", "F"]), ("abs", ["F"]):
        newton = mesh.minimizer(projection, device="cuda")
        peers = {f"JAX in {space}": Jax(mesh, projection, space) for space in spaces}
        times = race({"Arbelos": assembling(newton), **peers}, fingerprint)
        work = f"Assembly of {len(mesh.cells):,} tetrahedra, projection `{projection}`"
        report_speed(work, times, [*peers], 10)
        # Each element's data, indices and slots, the points and the gradient, and the blocks.
        least = 136 * len(mesh.cells) + 48 * len(mesh.points) + 72 * newton.statistics.blocks
        print(f"| The same | {duration(times['Arbelos'])} | its bytes {duration(least / speed)} |")


def conjugate_gradients(mesh: Mesh, speed: float) -> None:
    newton, rtol = mesh.minimizer("abs", inertia=0.01, device="cuda"), 1e-8
    matrix, gradient = newton.hessian(), newton.gradient()[0].ravel()
    calls = {"Arbelos": lambda: newton.solve(rtol, method="pcg")[0].ravel()}
    if importlib.util.find_spec("cupy"):
        import cupy
        from cupyx.scipy.sparse import csr_matrix, linalg

        A, M, b = csr_matrix(matrix), csr_matrix(block_jacobi(matrix)), cupy.asarray(gradient)
        # The tolerance has changed its name between versions.
        keyword = "rtol" if "rtol" in linalg.cg.__code__.co_varnames else "tol"
        calls["CuPy"] = lambda: linalg.cg(A, b, M=M, **{keyword: rtol})[0].get()
    times = race(calls, rtol=1e-5)
    times = {name: seconds / newton.statistics.iterations for name, seconds in times.items()}
    if "CuPy" in times:
        report_speed("One iteration of PCG", times, ["CuPy"], 2)
    # The entries with a column for each three, the inverse blocks, and 14 passes over vectors.
    moved = (8 + 4 / 3) * matrix.nnz + (3 + 14) * 8 * len(gradient)
    report_ratio("Its bytes", "a copy", moved / times["Arbelos"] / speed, 0.7)


def jacobians() -> None:
    import jax

    z = models.points(POINTS)
    library = models.Library(jax.numpy.stack, jax.numpy.sqrt, jax.numpy.linalg.solve)
    ours = ab.compile(ab.vmap(ab.jac(models.joint_step(models.NUMPY))), device="cuda")
    mine, held, calls = ab.DeviceArray(z), jax.numpy.asarray(z), {}
    for name, mode in ("JAX forward", jax.jacfwd), ("JAX reverse", jax.jacrev):
        jitted = jax.jit(jax.vmap(mode(models.joint_step(library))))
        calls[name] = lambda jitted=jitted: jax.block_until_ready(jitted(held))
    times = race({"Arbelos": lambda: ours(mine), **calls})
    report_speed(f"RK4 Jacobian through `vmap`, {POINTS:,} points", times, [*calls], 2)


def first_assembly() -> dict[str, Any]:
    """Opening the GPU does not count."""
    mesh, _ = Mesh(CUBES), ab.Scene("cuda")
    start = time.perf_counter()
    mesh.minimizer("abs", device="cuda").assemble()
    return {"seconds": time.perf_counter() - start}


def main() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with tempfile.TemporaryDirectory() as os.environ["ARBELOS_CACHE_DIR"]:
        # NVRTC has a cache of its own.
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        for work, limit in ("First assembly", 5), ("The same, from the cache", 0.5):
            seconds = in_new_process(__file__, "--first", *sys.argv[1:], rounds=1)["seconds"]
            report_speed(work, {"Arbelos": seconds, "the limit": limit}, ["the limit"], 1)
        import jax

        if jax.default_backend() != "gpu" and not IS_SMALL:
            sys.exit("JAX does not see the GPU. Install jax[cuda12].")
        mesh, speed = Mesh(CUBES), bandwidth()
        assembly(mesh, speed)
        conjugate_gradients(mesh, speed)
        jacobians()


if __name__ == "__main__":
    if "--first" in sys.argv:
        print(json.dumps(first_assembly()))
    else:
        main()
