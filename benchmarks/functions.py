"""Each function of docs/functions.md that computes, on large arrays and one thread, beside NumPy.

Those that only make a view, or tell a shape or a type, are left out. Words on the command line
choose the calls that contain them, and print a row for each.
"""

import os

os.environ |= {"ARBELOS_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import re
import statistics
import sys
from functools import partial
from typing import Any

import arbelos as ab
import numpy as np
import scipy.special
from measure import race, report_ratio, report_speed

TARGET = 0.8
RNG, N = np.random.default_rng(0), 1000
ARRAYS: dict[str, Any] = {
    **dict(zip("xyz", RNG.uniform(0.1, 0.9, (3, N * N)), strict=True)),
    **dict(zip("AB", RNG.normal(size=(2, N, N)), strict=True)),
    **dict(zip("ij", RNG.integers(1, N, (2, N * N)), strict=True)),
    **dict(zip("pq", RNG.random((2, N * N)) < 0.5, strict=True)),
    **dict(zip("uv", RNG.normal(size=(2, N)), strict=True)),
    "f": RNG.random(N * N, np.float32),
    "k": RNG.integers(0, N * N, N * N),
    "s": np.sort(RNG.random(N)),
    "w": RNG.normal(size=32),
    "F": RNG.random((N, N), np.float32),
    "K": RNG.integers(0, N, (N, N)),
    "M": RNG.normal(size=(300, 300)) / 17 + 2 * np.eye(300),
    "P": np.cov(RNG.normal(size=(300, 600))),
    "R": RNG.normal(size=(N * N // 8, 8)),
    "S": RNG.normal(size=(2000, 24, 24)),
    "V": RNG.normal(size=(N * N // 3, 3)),
}
# The arguments, and the functions that get them.
GROUPS = {
    "x": "absolute arccos arcsin arcsinh arctan arctanh cbrt ceil conjugate cos cosh deg2rad "
    "degrees exp exp2 expm1 fabs floor frexp isfinite isinf isnan log log10 log1p log2 modf "
    "negative positive rad2deg radians reciprocal rint sign signbit sin sinh spacing sqrt square "
    "tan tanh trunc argmax argmin argsort around average copy cumprod cumsum diff ediff1d fix "
    "gradient isneginf isposinf max mean median min nan_to_num nanargmax nanargmin nancumprod "
    "nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar ones_like ptp sinc sort std sum "
    "trapezoid unique unwrap var linalg.norm linalg.vector_norm",
    "x + 1": "arccosh prod",
    "f": "exp log sin tanh sqrt sum max sort",
    "x, y": "add arctan2 copysign divide divmod equal float_power floor_divide fmax fmin fmod "
    "greater greater_equal heaviside hypot less less_equal logaddexp logaddexp2 maximum minimum "
    "multiply nextafter not_equal power remainder subtract allclose append array_equal dot inner "
    "isclose polyadd polysub vdot vecdot",
    "i": "bitwise_count invert bincount sort sum max unique",
    "i, j": "add bitwise_and bitwise_or bitwise_xor floor_divide gcd lcm multiply remainder isin "
    "intersect1d union1d",
    "i, j & 7": "left_shift right_shift",
    "x, j & 7": "ldexp",
    "p": "logical_not count_nonzero flatnonzero argwhere",
    "x > 1": "any",
    "x < 1": "all",
    "p, q": "logical_and logical_or logical_xor",
    "A, 0": "sum max argmax mean std cumsum sort median",
    "A, 1": "sum max argmax mean std cumsum sort argsort median",
    "R, 0": "sum max",
    "R, 1": "sum max argmax sort",
    "A": "corrcoef cov tril triu linalg.matrix_norm",
    "A.T": "ascontiguousarray ravel",
    "A.T, 1": "add",
    "A, B": "matmul",
    "A.T, A": "matmul",
    "F, F.T": "matmul",
    "S, S": "matmul",
    "A, u": "matvec",
    "u, A": "vecmat",
    "A, B, 2": "tensordot",
    "'ij,ij->i', A, B": "einsum",
    "u, v": "outer kron meshgrid polymul",
    "x, w": "convolve correlate",
    "w, x": "polyval",
    "x, y, 3": "polyfit",
    "x, 8": "vander",
    "x, 2": "repeat tile roll pad delete",
    "x, 2 * len(x)": "resize",
    "x, 2, 1.0": "insert",
    "x, 1000": "partition argpartition",
    "x, 0.3": "quantile percentile",
    "x, 0.3, 0.6": "clip",
    "x, k": "take",
    "A, K, 1": "take_along_axis",
    "x, s, u": "interp",
    "s, x": "searchsorted",
    "x, np.linspace(0, 1, 50)": "digitize",
    "p, x": "compress extract",
    "p, x, y": "where",
    "[p, q], [x, y]": "select",
    "i & 1, [x, y]": "choose",
    "x, [p], [np.negative, 1]": "piecewise",
    "[x, y]": "concatenate stack hstack vstack dstack column_stack block lexsort",
    "(i, j), (1000, 1000)": "ravel_multi_index",
    "k, (1000, 1000)": "unravel_index",
    "V, V[::-1]": "cross",
    "u": "diag",
    "u[0], v[0], 1000000": "linspace logspace",
    "M": "linalg.cond linalg.det linalg.inv linalg.matrix_rank linalg.pinv linalg.qr "
    "linalg.slogdet linalg.svd linalg.svdvals",
    "P": "linalg.cholesky linalg.eigh linalg.eigvalsh",
    "M, P": "linalg.solve",
    "M, u[:300]": "linalg.solve linalg.lstsq",
    "M, 5": "linalg.matrix_power",
    "x[:2**19]": "fft.fft fft.rfft",
    "A[:512, :512]": "fft.fft2",
}
SPECIAL = {
    "x": "entr erf erfc erfcinv erfinv exp10 expit exprel gamma gammaln gammasgn log_expit logit "
    "ndtr ndtri psi",
    "x, y": "huber xlog1py xlogy",
}
CALLS = [
    f"{module}.{name}({args})"
    for module, groups in (("np", GROUPS), ("special", SPECIAL))
    for args, names in groups.items()
    for name in names.split()
]


def comparable(call: str, result: Any) -> Any:
    """What both must agree in. Vectors have no fixed sign, nor a partition one order."""
    if "partition" in call:
        return result[1000]
    parts = result if isinstance(result, tuple | list) else [result]
    whole = np.concatenate([np.ravel(part) + 0.0 for part in parts])
    return abs(whole) if "svd" in call or "eigh" in call else whole


def times(call: str) -> dict[str, float]:
    names = sorted(ARRAYS.keys() & re.findall(r"(?<![\w.'])\w\b", call))
    plain = eval(f"lambda {', '.join(names)}: {call}", {"np": np, "special": scipy.special})
    args = [ARRAYS[name] for name in names]
    calls = {"Arbelos": partial(ab.compile(plain), *args), "NumPy": partial(plain, *args)}
    rtol = 1e-5 if {"f", "F"} & {*names} else 1e-7
    return race(calls, partial(comparable, call), rtol, seconds=0.001, rounds=3)


if __name__ == "__main__":
    ratios = []
    for call in CALLS:
        if any(word in call for word in sys.argv[1:] or [""]):
            found = times(call)
            ratios.append(found["NumPy"] / found["Arbelos"])
            if sys.argv[1:] or ratios[-1] < TARGET:
                report_speed(f"`{call}`", found, ["NumPy"], TARGET)
    work = f"{len(ratios)} calls, of which {sum(x >= TARGET for x in ratios)} meet the target"
    report_ratio(f"{work}: geometric mean", "NumPy", statistics.geometric_mean(ratios), TARGET)
