"""Each supported function gives NumPy's answer and its derivative, as scalars and as maps."""

# ruff: noqa: E501

import arbelos as ab
import numpy as np
import pytest
from arbelos._numpy import FUNCTIONS
from oracle import assert_as_numpy, assert_differentiable, assert_sparse_derivatives

# `v` and `w` have shape (n,), `A` and `B` (n, n), and `T` (2, 3, n).
CASES = """
v.shape, np.shape(A), np.ndim(T), np.size(T), np.size(T, 1), len(v), v.itemsize, v.nbytes
np.real(v), np.imag(v), v.real, v.conj(), np.iscomplexobj(v), np.isrealobj(v)
np.mean(v[0], 0, where=np.True_), np.nanvar(v[0], -1)
np.isreal(v), np.iscomplex(v), np.result_type(v, 1, np.float32).itemsize
np.astype(v, np.float32), (10 * v).astype(int), v.astype(bool), np.copy(A), A.copy()
np.may_share_memory(v, v[1:]), np.may_share_memory(v, w)
T.reshape(-1), T.reshape(3, -1), np.reshape(T, (n, 6), order="F"), A.T.reshape(-1)
T.ravel(), T.ravel("F"), np.ravel(A.T), T.flatten(), T.flatten("F"), v[0].reshape(1, 1)
T.T, T.transpose(1, 0, 2), np.transpose(T, (2, 0, 1)), T.mT, np.linalg.matrix_transpose(T)
T.swapaxes(0, -1), np.moveaxis(T, 0, -1), np.moveaxis(T, [0, 1], [2, 0]), np.rollaxis(T, 2, 1)
np.expand_dims(v, 0), np.expand_dims(A, (0, -1)), T[:1].squeeze(), np.squeeze(T[:1, :1], 1)
np.atleast_1d(v[0]), np.atleast_2d(v), np.atleast_3d(v, A, v[0]), np.atleast_2d(v[0])
np.broadcast_to(v, (2, n)), np.broadcast_arrays(v, A, 1.0), np.unstack(T, axis=1)
np.flip(T), np.flip(T, 1), np.fliplr(A), np.flipud(A), np.rot90(A), np.rot90(T, 3, (2, 0))
A.diagonal(), np.diagonal(T, 1, 2, 1), np.diagonal(A, -2), np.linalg.diagonal(T, offset=1)
np.lib.stride_tricks.sliding_window_view(A, (2, 3)), np.lib.stride_tricks.sliding_window_view(T, 2, -1)
A[1], A[-1, 2], A[:, 1], A[::-1, 1::2], T[..., 0], T[None, 1, ..., None], A[5:2], A[3:0:-2]
A[[0, 2, 2]], A[[0, 1], [2, 3]], T[[0, 1], :, [1, 2]], T[0, :, [1, 2]], A[np.ix_([0, 2], [1, 3])]
v[np.arange(n) % 3 == 0], A[np.eye(n, dtype=bool)], T[:, [True, False, True]], v[[]], v[True]
np.nonzero(A > 0)[1].sum(), np.flatnonzero(w > 0).sum(), v[np.argmax(w)], A[np.argmin(w)], A[1:, np.argmin(w)], T[:, 1, np.argsort(w)], A[np.argmax(v)][::-1][1]
np.array([v[0], w[1], 2.0], like=v), np.array([[v[0], 1], [0, w[0]]], like=v), np.array([v, w], like=v)
np.array(v, ndmin=2, like=v), np.asarray([1, 2], like=v), np.asanyarray(v, like=v), np.ascontiguousarray(A.T, like=v)
np.array([v[0], w[1]]), np.array([[v[0], 1], [0, w[0]]]) @ v[:2], np.array([v, w]) * w
np.sin(np.array([v[0], w[1]])), np.asarray(v).sum() + w, np.r_[v[:2], w[0]], np.sum([v, w], 0)
np.zeros((2, n), like=v), np.ones(3, int, like=v), np.full((n, n), v, like=v), np.empty(0, like=v)
np.zeros_like(A), np.ones_like(A, np.float32), np.full_like(v, w[0]), np.empty_like(v, shape=(0, 2))
np.eye(n, like=v), np.eye(3, n, 1, like=v), np.identity(2, like=v), np.tri(n, k=-1, like=v)
np.arange(n, like=v), np.arange(1, 2, 0.25, like=v), np.logspace(v[0], w[0], 4)
np.linspace(v[0], w[0], 300), np.linspace(v, 1, 4, False, axis=1), np.linspace(0, v[0], 5, retstep=True)
np.diag(v), np.diag(v, 2), np.diag(v, -1), np.diag(A, 1), np.diagflat(A[:2, :2]), np.vander(v, 4)
np.triu(A), np.tril(A, -1), np.triu(T, 1), np.tril(v), np.triu(A > 0)
np.meshgrid(v, w[:3]), np.meshgrid(v, w, v[:2], indexing="ij"), np.meshgrid(v, w, sparse=True)
np.concatenate([v, w, [1, 2]]), np.concatenate([A, B], 1), np.concatenate([A, v], None), np.concatenate(A)
np.stack([v, w]), np.stack([A, B], -1), np.stack([v[0], 1.0]), np.append(v, 1), np.append(A, B, 0)
np.hstack([v, w[0], 1]), np.hstack([A, B]), np.vstack([A, v]), np.dstack([v, w]), np.column_stack([A, v])
np.block([[A, v[:, None]], [w, 1.0]]), np.block([v, 1, w]), np.block([[A, np.eye(n)], [0 * A, B]])
np.split(T, 3, 1), np.split(v, [1, 3]), np.array_split(v, 3), np.hsplit(A, [2]), np.vsplit(T, 2), np.dsplit(T, [1])
np.roll(v, 1), np.roll(A, -3), np.roll(A, (1, -2), (0, 1)), np.roll(T, n + 1, -1), np.roll(v, np.argmax(w))
np.tile(v, 2), np.tile(v, (2, 1, 2)), np.tile(T, 2), np.resize(v, (3, 7))
np.repeat(v, 2), A.repeat(2, 0), np.repeat(T, [1, 0, 2], 1), np.repeat(v[0], 3)
np.delete(v, 1), np.delete(A, [0, 2], 1), np.insert(v, 1, w[0]), np.insert(A, 1, v, 0)
np.pad(A, 1), np.pad(A, ((1, 0), (2, 3)), constant_values=(v[0], 2)), np.pad(v, (0, 2), "edge")
np.pad(A, 2, "wrap"), np.pad(T, 4, "reflect"), np.pad(T, (5, 1), "symmetric")
T.sum(), T.sum(0), np.sum(T, (0, 2), keepdims=True), A.sum(-1), np.sum(v[:0]), np.sum(v > 0), v[0].sum()
np.sum(A, 0, where=B > 0), np.sum(v, initial=w[0]), np.max(A, 1, initial=0.5, where=B > 0), v.sum(dtype=np.float32)
np.prod(1 + v / n), (1 + A / n).prod(0), T.max(), np.amax(T, (0, 1)), A.min(1, keepdims=True), np.amin(A), np.ptp(A, 0)
(A > 0).any(0), np.all(A > -9), np.any(v), np.count_nonzero(A > 0, axis=1)
T.mean(), A.mean(0), np.mean(A > 0), A.var(), np.var(T, (0, 2), ddof=1), A.std(1, keepdims=True)
np.mean(v, where=w > w.min()), np.average(A), np.average(A, 1, w**2), np.average(v, weights=w**2, returned=True)
np.cov(T[0]), np.cov(v, w), np.cov(A[:, :2], rowvar=False), np.cov(v)
[f(np.where(B > 1, np.nan, A)) for f in (np.nansum, np.nanmean, np.nanmax, np.nanmin)], np.nanprod(1 + v / n)
v.cumsum(), np.cumsum(T, 1), np.cumsum(A), np.cumprod(1 + A / n, 0), np.cumsum(v > 0)
np.cumulative_sum(A, axis=1, include_initial=True), np.cumulative_prod(1 + v / n)
v.argmax(), np.argmin(A), A.argmax(0), np.argmin(T, -1, keepdims=True), np.argmax(v > 0), np.argmax(np.log(v))
np.add.reduce(A), np.multiply.reduce(1 + A / n, 1), np.subtract.reduce(v), np.logaddexp.reduce(v), np.hypot.reduce(A, None)
np.maximum.accumulate(v), np.add.accumulate(A, 1), np.subtract.outer(v, w[:3]), np.add.reduceat(v, [0, 2, 1])
np.sort(v), np.sort(A, 0), np.sort(T, None), np.argsort(v), A.argsort(), np.argsort(v > 0, kind="stable")
np.median(v), np.median(A, 0), np.quantile(v, [0.1, 1.0]), np.percentile(T, 30, (0, 2), keepdims=True)
np.searchsorted(np.sort(v), A), np.searchsorted(np.sort(v), v, "right"), np.digitize(v, [1, 0, -1])
np.take(A, [1, 3]), A.take([1, -1], 1), np.take(v, np.argmax(w) + n, mode="wrap"), np.compress([0, 1, 1], A, 0)
np.take_along_axis(A, np.argsort(B), 1), np.choose((v > 0) * 1, [v, w])
np.where(v > 0, A, w), np.where(v > 0, 1, 2), np.select([v > 1, v > 0], [v, 2 * w], -1)
np.piecewise(v, [v < 0, v > 1], [np.sin, 2.0, lambda x: x**2]), np.piecewise(v, v < 0, [np.cos])
np.clip(v, -0.5, 0.5), v.clip(w), np.clip(A, None, v), np.clip(0.1, v, v + 1), np.ones(n).clip(v, 5)
np.round(v, 1), np.around(100 * v, -1), round(v[0], 1), round(v[0]), np.fix(v), np.sinc(v), np.sinc(v / 100)
np.nan_to_num(np.where(w > 0, v, np.nan)), np.isposinf(v / 0 + w).any(), np.isneginf(w)
np.isclose(v, w, atol=0.5), np.allclose(v, v), np.array_equal(v, w), np.array_equal(v, A)
A @ v, v @ A, v @ w, A @ B, T @ A, T @ v, A.T @ A, np.linalg.matmul(A, B), np.eye(n) @ v
np.dot(A, v), A.dot(B), np.dot(v, 2), np.dot(T, T.mT), np.vdot(A, B), np.inner(T, A), np.inner(v, w)
np.outer(v, w), np.linalg.outer(v, w), np.kron(T[0], A[:2, :3]), np.kron(v[:2], A), np.linalg.multi_dot([v, A, B])
np.vecdot(A, B), np.linalg.vecdot(A, B, axis=0), np.matvec(T, v), np.vecmat(v, A)
np.tensordot(A, B), np.tensordot(T, A, 1), np.tensordot(T, T, ([0, 2], [0, 2])), np.linalg.tensordot(v, w, axes=0)
np.cross(v[:3], w[:3]), np.cross(T, T[::-1], axis=1), np.cross(A[:, :3], [0, 0, 1]), np.linalg.cross(A[:, :3], v[:3])
A.trace(), np.trace(A, 1), np.trace(T, 0, 1, 2), np.linalg.trace(T)
np.einsum("ij,jk->ik", A, B), np.einsum("ii", A), np.einsum("ii->i", A), np.einsum("ji", A), np.einsum("i,j", v, w)
np.einsum("i,ij,j", v, A, w), np.einsum("...j,j->...", T, v), np.einsum("abi,ij,acj->cb", T, A, T, optimize=True)
np.diff(v), np.diff(A, 2, 0), np.diff(v, prepend=0, append=w[:2]), np.diff(v > 0), np.ediff1d(A, to_begin=v[0])
np.gradient(v), np.gradient(A, 0.1), np.gradient(T, 2.0, axis=-1, edge_order=2)
np.gradient(v, np.cumsum(1 + w**2)), np.gradient(A, np.arange(n) ** 2, axis=0, edge_order=2)
np.trapezoid(v), np.trapezoid(A, w, axis=0), np.trapezoid(A, B), np.trapezoid(T, dx=v[0])
[np.convolve(v, w[:k], mode) for k in (1, 3, 4) for mode in ("full", "same", "valid")], np.convolve([1, 2], v)
[np.correlate(a, b, mode) for a, b in ((v, w[:4]), (w[:4], v)) for mode in ("full", "same", "valid")]
np.interp(A, np.sort(v), w), np.interp(v, [-1, 0, 1], [2, 0, 5], -7, 7), np.interp(v[0], [0.0], [3.0])
np.interp(9 * v, [0, 3, 1], [1, 2, 4], period=4), np.unwrap(4 * v), np.unwrap(A, axis=0, period=1)
np.polyval([1, 2, 3], v), np.polyval(w[:4], A), np.polyval(w[:3], 2), np.polynomial.polynomial.polyval(v, [1, 2, 3])
np.linalg.solve(A, v), np.linalg.solve(A, B), np.linalg.inv(A), np.linalg.solve(np.stack([A, B]), T[0].T)
np.linalg.det(A / n**0.5), np.linalg.slogdet(A), np.linalg.det(T[..., :3]), np.linalg.slogdet(T[..., :3]).logabsdet
np.linalg.cholesky(A @ A.T + np.eye(n)), np.linalg.cholesky(T @ T.mT + np.eye(3) + np.triu(T[..., :3]) / 9, upper=True)
np.linalg.qr(A), np.linalg.qr(T), np.linalg.qr(T.mT), np.linalg.qr(T, "complete"), np.linalg.qr(T.mT, "r")
np.linalg.eigvalsh(A), np.linalg.eigh(A, "U").eigenvalues, np.linalg.eigh(T[..., :3]).eigenvectors ** 2
np.linalg.svdvals(A), np.linalg.svd(T, compute_uv=False), [x**2 for x in np.linalg.svd(T, full_matrices=False)]
np.linalg.pinv(T), np.linalg.pinv(T[0].T), np.linalg.lstsq(T[0].T, v), np.linalg.lstsq(T[0], A[:3, :2])
np.linalg.matrix_rank(T), np.linalg.matrix_rank(A, 1.0), np.linalg.matrix_rank(v), np.linalg.cond(T), np.linalg.cond(T, -2)
[np.linalg.matrix_power(np.eye(n) + A / n, k) for k in (0, 1, 5, -2)], np.linalg.matrix_power(T[..., :3], 3)
np.linalg.norm(T), [np.linalg.norm(v, p) for p in (0, 1, 2, 3, -1, np.inf, -np.inf)], np.linalg.norm(A, axis=1, keepdims=True)
[np.linalg.norm(T, p, (2, 1)) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf)], np.linalg.vector_norm(T, ord=1), np.linalg.matrix_norm(T)
divmod(v, 0.3), np.divmod(v, w), np.modf(3 * v), np.frexp(v), np.ldexp(v, 3), abs(v), +v, 2**v, v**2
np.polyadd(v, w[:2]), np.polysub([1, 2], v), np.polymul(v, w[:3]), np.polyder(v, 2), np.polyint(v), np.polyint(v, 2, w[:2])
np.polyfit(v, w, 2), np.polyfit(np.arange(n) / n, A, 1, w=1 + w**2), np.geomspace(v[0], 2 * v[0], 4), np.geomspace(1, 1 + v**2, 3, False, axis=1)
A[np.diag_indices_from(A)], A[np.triu_indices_from(A, 1)], A[np.tril_indices_from(A)], A[np.ix_(np.argsort(v), [0, 1])]
np.unravel_index(np.argmax(T), T.shape), np.ravel_multi_index((np.argsort(v), 1), A.shape), np.lexsort((v, w > 0))
np.percentile(A, 50 + 10 * np.tanh(v[0]), 0), np.quantile(v, 1 / (2 + w[:2] ** 2)), np.unique(v).sum(), np.union1d(v, w).mean(), np.intersect1d(v, v[::2]).sum(), np.extract(v > 0, w).sum(), np.argwhere(A > 0).sum(0)
np.bincount((v > 0) * 2, minlength=4), np.bincount(np.arange(n) // 2, v), np.isin(np.argsort(v), [1, 2]), np.can_cast(v, float)
np.histogram(A, 7), np.histogram(v, 3, (-1, 0.7), weights=w), np.histogram(np.argsort(v), [0, 1, 3], density=True)
np.partition(v, 2)[2], np.argpartition(A, 1)[:, 1], np.real_if_close(v), np.angle(v), np.asfortranarray(A, like=A), np.corrcoef(T[0])
[f(np.where(B > 1.5, np.nan, A / n), 1) for f in (np.nanvar, np.nanstd, np.nancumsum, np.nancumprod, np.nanargmax, np.nanargmin)]
np.apply_along_axis(np.linalg.norm, 0, A), np.apply_along_axis(lambda row, k: np.outer(row, k), 1, T, w[:2])
np.pad(A, 2, "reflect", reflect_type="odd"), np.pad(v, (1, 3), "symmetric", reflect_type="odd"), np.einsum(A, [0, 1], v, [1]), np.einsum(T, [..., 0], [0, ...])
np.linalg.cond(T[..., :3], 1), np.isinf(np.linalg.cond(0 * A, "fro")), np.isnan(np.median(v[:0])), np.unique(np.arange(4, like=v) // 2)
A.T.flat[1], A.flat[:: n + 1], sum(T[:, :, 0].flat), A.item(1), A.item(1, 2), v[:1].item(), v.view(), v.astype(np.float32, "C")
A.max(0, None, True), np.std(A, 0, None, None, 1), np.quantile(v, 0.3, method="linear"), np.zeros_like(v, device="cpu")
np.add(v, w, dtype=np.float32), np.add(v, 1, out=w.copy(), where=v > 0), np.sum(A, 0, out=w.copy())
""".strip().splitlines()

# These are run as statements, and all the arrays are compared afterwards.
WRITES = """
v[0] = 1; v[-1] = w[0]; A[1] = v; A[:, 2] = 3; T[..., 1:3] = w[:2]
v[1:] = v[:-1]; w[:] = w[::-1]; A[...] = A.T
row = A[1]; row += 1; row[0] = 5; B.T[0] = row
flat = A.reshape(-1); flat[::3] *= 2; B.ravel()[0] = 7; B.T.ravel()[1] = 7; v[::2].ravel()[0] = 7
first = v[0]; v[0] = 9; w[0] = first; total = v.sum(); kept = total; total += 1; w[1] = kept
cell = v[1, ...]; cell += 1; v *= w; A -= v; A /= 2; A @= B; w **= 2
v[[0, 2, 0]] = w[:3]; A[[0, 1], [1, 1]] += 1; B[np.arange(n) % 2 == 0] = v; w[np.arange(n)[::-1]] = v
A[np.arange(n)[:, None], np.arange(n)[::-1] // 2] = B
v[v < 0] = 0; A[B > 0] = w[0]; T[:, :, w > 0] = 1; B[w > 0] = 2; T[..., v > 1] = -1
i = np.argmax(w); v[i] = 3; A[i] += v; A[i][0] = 1; B[:, i] = w; T[1, :, i - n] = 4
i = np.argmax(w); row = A[i]; A += 1; v[:] = row; row[1:] = 0; B[np.argsort(w)] = A
np.add.at(v, [0, 0, 1], w[:3]); np.add.at(A, (np.argsort(w) // 2, 1), v); np.add.at(w, (B > 0) * 1, B)
np.subtract.at(v, [0, 0], 1); np.multiply.at(A, ([1, 1], [0, 0]), w[:2]); np.maximum.at(w, (B > 0) * 1, B)
np.multiply(v, w, out=v); np.sin(A, out=A); np.matmul(A, w, out=B[0]); np.cumsum(w, out=w)
np.fill_diagonal(A, v); np.fill_diagonal(B, 0); np.copyto(v, w, where=w > 0); T.fill(2); w.sort()
np.max(A, 0, w); np.clip(v, 0, 1, v); np.put(A, [1, -1], v[:2]); np.putmask(B, A > 0, w); T.T.flat[::5] = [1, 2]
v[v < 0] *= -2; m = w > 0; w[m] = np.sqrt(w[m]) + v[0] * v[m]; A[A < 0] = -A[A < 0]; B[m, 1] -= 1; T.T[m] = [1, 2]
np.put_along_axis(A, np.argmax(B, 1, keepdims=True), 0, 1); np.nan_to_num(v, copy=False)
""".strip().splitlines()


def arguments(n, dtype=float):
    rng = np.random.default_rng(n)
    shapes = (n,), (n,), (n, n), (n, n), (2, 3, n)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def function(case, n):
    body = f"{case}; return v, w, A, B, T" if case in WRITES else f"return {case}"
    names = {"np": np, "n": n}
    exec(f"def case(v, w, A, B, T):\n    {body}", names)
    return names["case"]


@pytest.mark.parametrize("n", [5, 20, 261])
@pytest.mark.parametrize("case", CASES + WRITES)
def test_gives_numpys_answer(case, n):
    assert_as_numpy(function(case, n), *arguments(n))


@pytest.mark.parametrize("case", CASES + WRITES)
def test_gives_numpys_dtypes_in_float32(case):
    assert_as_numpy(function(case, 6), *arguments(6, np.float32), rtol=1e-4)


@pytest.mark.parametrize("n", [5, 20])
@pytest.mark.parametrize("case", CASES + WRITES)
def test_derivatives_agree_with_finite_differences(case, n):
    assert_differentiable(function(case, n), *arguments(n))


@pytest.mark.parametrize("n", [5, 17])
@pytest.mark.parametrize("case", CASES + WRITES)
def test_sparse_derivatives_agree_with_forward_mode(case, n):
    assert_sparse_derivatives(function(case, n), *arguments(n))


@pytest.mark.parametrize("case", CASES + WRITES)
def test_vmap_gives_what_a_loop_gives(case):
    func = ab.compile(function(case, 5))
    rng = np.random.default_rng(1)
    batch = [rng.normal(size=(67, *x.shape)) for x in arguments(5)]
    rows = [func(*map(np.copy, args)) for args in zip(*batch, strict=True)]
    looped = ab.tree.map(lambda *leaves: np.stack(leaves), *rows)
    ab.tree.map(np.testing.assert_array_equal, ab.vmap(func)(*batch), looped)


def test_every_function_in_the_table_has_a_case(monkeypatch):
    called = set()
    for key, implementation in FUNCTIONS.items():

        def spy(*args, key=key, implementation=implementation, **kwargs):
            called.add(key)
            return implementation(*args, **kwargs)

        monkeypatch.setitem(FUNCTIONS, key, spy)
    for case in CASES + WRITES:
        ab.compile(function(case, 5)).lower(*arguments(5))
    missing = {func.__name__ for func in FUNCTIONS.keys() - called}
    assert not missing
