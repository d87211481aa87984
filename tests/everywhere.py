"""Checks that a function of arrays means the same under each transform, in a file and in C."""

import arbelos as ab
import numpy as np
from exported import Exported


def close(found, expected, tolerance=1e-10):
    found, expected = ab.tree.ravel(found)[0], ab.tree.ravel(expected)[0]
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


def check(func, x, folder, has_c=True, tolerance=1e-10):
    """`func` takes one array, and its plain call is the reference."""

    def flat(x):
        return ab.tree.ravel(func(x))[0]

    expected, other = func(x), x * 1.01
    compiled = ab.compile(func)(x)
    assert ab.tree.structure(compiled) == ab.tree.structure(expected)
    close(compiled, expected, tolerance)
    close(ab.vmap(flat)(np.stack([x, other])), np.stack([flat(x), flat(other)]), tolerance)

    along = x * np.cos(np.arange(x.size)).reshape(x.shape)
    slope = (flat(x + 1e-4 * along) - flat(x - 1e-4 * along)) / 2e-4
    close(ab.jvp(flat)(x, along), slope, 1e-5)
    weights = np.sin(1 + np.arange(slope.size))
    close(np.vdot(ab.vjp(flat)(x, weights), along), weights @ slope, 1e-5)

    ab.save(func, folder / "saved", x)
    loaded = ab.load(folder / "saved")(other)
    assert ab.tree.structure(loaded) == ab.tree.structure(expected)
    close(loaded, func(other), tolerance)
    if has_c:
        close(Exported(flat, (x,), folder)(other), flat(other), tolerance)
