"""The largest error of each elementary function, in units in the last place, against mpmath."""

import math
from collections.abc import Callable
from typing import Any

import arbelos as ab
import mpmath
import numpy as np
import scipy.special

COUNT = 4000
RENAMED = {"arctan2": "atan2", "psi": "digamma"}
OWN: dict[str, Callable[..., Any]] = {
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "gammaln": lambda x: mpmath.re(mpmath.loggamma(x)),
}
NAMES = """exp exp2 expm1 log log2 log10 log1p power cbrt hypot sin cos tan arcsin arccos arctan
    arctan2 sinh cosh tanh arcsinh arccosh arctanh erf erfc gammaln psi"""


def samples(rng: np.random.Generator) -> Any:
    """Floats of either sign: any at all, subnormal, of ordinary sizes, and close to 1."""
    kinds = [
        rng.integers(0, 0x7FF << 52, COUNT).view(float),
        rng.integers(0, 1 << 53, COUNT).view(float),
        2 ** rng.uniform(-60, 50, COUNT),
        1 + rng.uniform(-0.5, 0.5, COUNT) * 2 ** rng.uniform(-52, 0, COUNT),
        rng.uniform(0, 750, COUNT),
        rng.uniform(0, 30, COUNT),
        rng.uniform(0, 2, COUNT),
    ]
    return rng.permutation(np.concatenate(kinds) * rng.choice([-1, 1], len(kinds) * COUNT))


def largest_error(name: str) -> float:
    ufunc, rng = getattr(np, name, None) or getattr(scipy.special, name), np.random.default_rng(0)
    exact = OWN.get(name) or getattr(mpmath, RENAMED.get(name, name.replace("arc", "a")))
    args = np.array([samples(rng) for _ in range(ufunc.nin)])
    if name in ("gammaln", "psi"):
        # Beside their zeros at negative arguments, only the absolute error is small.
        args = np.abs(args)
    with np.errstate(all="ignore"):
        rough = ufunc(*args)
    args = args[:, np.isfinite(rough) & (rough != 0) & ((name != "erfc") | (args[0] > -30))]
    found = ab.compile(lambda args: ufunc(*args))(args)
    wanted = [exact(*map(mpmath.mpf, point)) for point in args.T]
    errors = (abs(y - z) / math.ulp(float(z)) for y, z in zip(found.tolist(), wanted, strict=True))
    return float(max(errors))


if __name__ == "__main__":
    mpmath.mp.prec = 120
    print(", ".join(f"`{name}` {largest_error(name):.2f}" for name in NAMES.split()))
