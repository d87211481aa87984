"""Neo-Hookean assembly against JAX, and conjugate gradients against SciPy."""

import itertools
import json
import os
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arbelos as ab
import numpy as np
import scipy.sparse as sparse
import scipy.sparse.linalg
from measure import check_same, in_new_process, race, report_growth, report_speed

Array = Any
# 101,250 and 1,012,500 tetrahedra.
SMALL, LARGE = (27, 25, 25), (54, 125, 25)
MU, LAMBDA = 1.0, 10.0


def density(F: Array) -> Array:
    """Smith, de Goes and Kim's stable Neo-Hookean energy, without its logarithm."""
    (a, b, c), (d, e, f), (g, h, i) = F
    J = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    return MU / 2 * ((F * F).sum() - 3) - MU * (J - 1) + LAMBDA / 2 * (J - 1) ** 2


def energy(corners: Array, inverse: Array, volume: Array) -> Array:
    return volume * density((corners[1:] - corners[0]).T @ inverse)


class Mesh:
    """A box of cubes, six tetrahedra each, so deformed that most Hessians are indefinite."""

    def __init__(self, cubes: tuple[int, ...]) -> None:
        shape = np.add(cubes, 1)
        self.rest = np.indices(shape).reshape(3, -1).T.astype(float)
        orders = itertools.permutations(np.eye(3, dtype=int))
        paths = np.array([np.cumsum([[0] * 3, *axes], 0) for axes in orders])
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        origins = np.indices(cubes).reshape(3, -1).T @ strides
        self.cells = (origins[:, None, None] + paths @ strides).reshape(-1, 4)
        self.inverses = np.tile(np.linalg.inv(paths[:, 1:].mT), (len(origins), 1, 1))
        self.volumes = np.full(len(self.cells), 1 / 6)
        self.points = self.rest + np.random.default_rng(0).uniform(-0.3, 0.3, self.rest.shape)

    def minimizer(
        self, projection: str, inertia: float = 0.0, device: str = "cpu"
    ) -> ab.mesh.Minimizer:
        scene = ab.Scene(device)
        vertices = scene.primitive("vertices", len(self.points))
        tets = scene.primitive("tets", len(self.cells))
        x = vertices.attribute("x", self.points)
        data = tets.attribute("inverse", self.inverses), tets.attribute("volume", self.volumes)
        scene.add_energy(energy(tets.connect(vertices, self.cells).join(x), *data), projection)
        if inertia:
            scene.add_energy(inertia / 2 * np.sum((x - vertices.attribute("rest", self.rest)) ** 2))
        return scene.minimizer([x])


class Jax:
    """Element matrices under `vmap`, added into the upper blocks at slots that NumPy finds once."""

    def __init__(self, mesh: Mesh, projection: str, space: str) -> None:
        import jax
        import jax.numpy as jnp

        jax.config.update("jax_enable_x64", True)
        n, (left, right) = len(mesh.points), np.triu_indices(4)
        # The corners of these cells rise, so these are the upper blocks.
        keys, slots = np.unique(mesh.cells[:, left] * n + mesh.cells[:, right], return_inverse=True)
        self.rows, self.columns = divmod(keys, n)

        def hessian(corners: Array, inverse: Array, volume: Array) -> Array:
            if space == "vertices":
                return jax.hessian(energy)(corners, inverse, volume)[left, :, right]
            inner = volume * jax.hessian(density)((corners[1:] - corners[0]).T @ inverse)
            if projection == "abs":
                values, vectors = jnp.linalg.eigh(inner.reshape(9, 9))
                inner = (vectors * jnp.abs(values) @ vectors.T).reshape(inner.shape)
            weights = jnp.vstack([-inverse.sum(0), inverse])
            return jnp.einsum("aj,ijkl,bl->abik", weights, inner, weights)[left, right]

        def assemble(x: Array, cells: Array, slots: Array, *data: Array) -> tuple[Array, Array]:
            slopes = jax.vmap(jax.grad(energy))(x[cells], *data)
            blocks = jax.vmap(hessian)(x[cells], *data).reshape(-1, 3, 3)
            return jnp.zeros_like(x).at[cells].add(slopes), jax.ops.segment_sum(
                blocks, slots, len(keys)
            )

        arrays = mesh.points, mesh.cells, slots.ravel(), mesh.inverses, mesh.volumes
        args, jitted = [*map(jnp.asarray, arrays)], jax.jit(assemble)
        self.assemble: Callable[[], Any] = lambda: jax.block_until_ready(jitted(*args))

    def __call__(self) -> "Jax":
        self.slopes, self.blocks = self.assemble()
        return self

    def gradient(self) -> list[Array]:
        return [np.asarray(self.slopes)]

    def hessian(self) -> Array:
        halved = np.where(self.rows == self.columns, 0.5, 1)[:, None, None] * self.blocks
        starts = np.searchsorted(self.rows, np.arange(len(self.slopes) + 1))
        upper = sparse.bsr_array((np.asarray(halved), self.columns, starts))
        return upper + upper.T


def assembling(newton: ab.mesh.Minimizer) -> Callable[[], ab.mesh.Minimizer]:
    def call() -> ab.mesh.Minimizer:
        newton.assemble()
        return newton

    return call


def fingerprint(system: Any) -> Array:
    gradient = system.gradient()[0].ravel()
    return np.concatenate([gradient, system.hessian() @ np.cos(np.arange(gradient.size))])


def first_assembly(who: str, projection: str) -> dict[str, Any]:
    mesh = Mesh(SMALL)
    if who == "JAX":
        import jax

        jax.devices()
        peer = Jax(mesh, projection, "F")
        # Only the call counts for JAX: finding its slots does not.
        start = time.perf_counter()
        system: Any = peer()
    else:
        start = time.perf_counter()
        system = assembling(mesh.minimizer(projection))()
    return {"seconds": time.perf_counter() - start, "answer": np.abs(fingerprint(system)).sum()}


def one_core() -> dict[str, Any]:
    """The bare kernel gives each element's 90 distinct derivatives, and stores only their sum."""
    mesh = Mesh(SMALL)

    def derivatives(corners: Array, inverse: Array, volume: Array) -> Array:
        weights = np.vstack([-inverse.sum(0), inverse])
        F = (corners[1:] - corners[0]).T @ inverse
        slopes = volume * ab.grad(density)(F) @ weights.T
        inner = volume * ab.hess(density)(F) @ weights.T
        hessian = np.einsum("aj,ijkb->aibk", weights, inner).reshape(12, 12)
        return slopes.sum() + np.sum(hessian[np.triu_indices(12)])

    # Few enough to stay in the cache, and laid out so that lanes load without a gather.
    count, newton = 2048, mesh.minimizer("none")
    data = [each[:count] for each in (mesh.points[mesh.cells], mesh.inverses, mesh.volumes)]
    packed = [np.ascontiguousarray(np.moveaxis(each, 0, -1)) for each in data]
    bare = ab.vmap(derivatives, in_axes=-1)
    slopes, hessian = ab.grad(energy), ab.hess(energy)
    first = [each[0] for each in data]
    expected = slopes(*first).sum() + np.triu(hessian(*first).reshape(12, 12)).sum()
    check_same({"kernel": bare(*packed)[0], "hess": expected})
    rounds = [
        (timeit.timeit(newton.assemble, number=1), timeit.timeit(lambda: bare(*packed), number=50))
        for _ in range(20)
    ]
    ours, kernel = np.min(rounds, 0) / [len(mesh.cells), 50 * count]
    return {"seconds": ours, "bare": kernel}


def at_scale(size: str) -> dict[str, Any]:
    def peak() -> int:
        # Unlike `getrusage`, this does not start from the parent process's peak.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    before, mesh = peak(), Mesh(LARGE if size == "large" else SMALL)
    start = time.perf_counter()
    newton = mesh.minimizer("abs", inertia=1.0)
    newton.assemble()
    first = time.perf_counter() - start
    newton.solve()
    seconds = min(timeit.repeat(newton.assemble, number=1, repeat=7))
    return {"seconds": seconds, "first": first, "bytes": peak() - before, "peak": peak()}


def block_jacobi(matrix: Array) -> Array:
    blocked, count = matrix.tobsr((3, 3)), matrix.shape[0] // 3
    rows = np.repeat(np.arange(count), np.diff(blocked.indptr))
    inverses = np.linalg.inv(blocked.data[blocked.indices == rows])
    return sparse.bsr_array((inverses, np.arange(count), np.arange(count + 1))).tocsr()


def conjugate_gradients(mesh: Mesh) -> None:
    newton, rtol = mesh.minimizer("abs", inertia=0.01), 1e-8
    matrix, gradient = newton.hessian(), newton.gradient()[0].ravel()
    blocked, jacobi = matrix.tobsr((3, 3)), block_jacobi(matrix)

    def peer(A: Array) -> Callable[[], Array]:
        return lambda: scipy.sparse.linalg.cg(A, gradient, rtol=rtol, M=jacobi)[0]

    calls = {"Arbelos": lambda: newton.solve(rtol, method="pcg")[0].ravel()}
    calls |= {"SciPy on CSR": peer(matrix), "SciPy on BSR": peer(blocked)}
    for call in calls.values():
        assert np.linalg.norm(matrix @ call() - gradient) <= 1.01 * rtol * np.linalg.norm(gradient)
    work = f"PCG to 1e-8, {newton.statistics.iterations} iterations"
    report_speed(work, race(calls, rtol=1e-5), [*calls][1:], 2.5)


def main() -> None:
    mesh = Mesh(SMALL)
    for projection, spaces, target in ("none", ["vertices", "F"], 10), ("abs", ["F"], 30):
        peers = {f"JAX in {space}": Jax(mesh, projection, space) for space in spaces}
        times = race({"Arbelos": assembling(mesh.minimizer(projection)), **peers}, fingerprint)
        report_speed(
            f"Assembly of 100,000 tetrahedra, projection `{projection}`", times, [*peers], target
        )
        runs = {
            who: in_new_process(__file__, "first_assembly", who, projection)
            for who in ("Arbelos", "JAX")
        }
        check_same({who: run["answer"] for who, run in runs.items()})
        report_speed(
            "From the scene to its first assembly",
            {who: run["seconds"] for who, run in runs.items()},
            ["JAX"],
            1,
        )
    conjugate_gradients(mesh)

    small, large = (
        in_new_process(__file__, "at_scale", size, rounds=3) for size in ("small", "large")
    )
    report_growth(
        "Assembly of a million tetrahedra, against 100,000", small["seconds"], large["seconds"], 12
    )
    report_growth("From the scene to its first assembly", small["first"], large["first"], 12)
    work = f"Its memory with a solve ({large['peak'] >> 20} MiB for the process, of 2 GB at most)"
    report_growth(work, small["bytes"], large["bytes"], 12, lambda size: f"{size / 2**20:.0f} MiB")

    os.environ["ARBELOS_NUM_THREADS"] = "1"
    run = in_new_process(__file__, "one_core", rounds=3)
    times = {"Arbelos": run["seconds"], "the bare kernel": run["bare"]}
    report_speed(
        "One tetrahedron's assembly on one core, unprojected", times, ["the bare kernel"], 0.5
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
