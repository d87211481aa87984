"""Random NumPy programs, with views and writes, give NumPy's values and their derivatives.

`ARBELOS_TEST_SEEDS=0..5000` runs more of them. A failure prints the program.
"""

import os
import random

import arbelos as ab
import numpy as np
import pytest
from oracle import (
    assert_as_numpy,
    assert_differentiable,
    assert_same,
    assert_sparse_derivatives,
    in_numpy,
)

SEEDS = range(*map(int, os.environ.get("ARBELOS_TEST_SEEDS", "0..200").split("..")))

# Arrays of these shapes, and their slices, lie on both sides of 256 elements.
SHAPES = [(3, 4), (2, 3, 4), (16, 16), (17, 16), (257,), (4, 9, 8), (3, 300), (40, 30)]

# `a` and `b` are any arrays so far, `s` and `t` subscripts of `a`, and `k` one of its axes.
# `like(b, a)` is `b` brought to the shape of `a`, and `pick(b, n)` a traced index below `n`.
EXPRESSIONS = """
{a}[{s}]
{a}[{s}]
{a}.T
np.swapaxes({a}, {k}, -1)
np.expand_dims({a}, {k})
{a}.copy().reshape(-1, {a}.shape[{k}])
{a}.flatten("F")
np.sin({a}) + {b}.mean()
{a} * np.cos(like({b}, {a}))
{a} - like({b}, {a}.sum({k}, keepdims=True))
np.tanh({a}[{s}] + like({b}, {a}[{s}]))
np.where(like({b}, {a}) > 0.123, {a}, np.exp(-{a} ** 2))
np.where({a} > 0.321, np.sqrt({a}), 0.5)
np.maximum({a}, 0.217)
{a}.sum({k}) / {a}.shape[{k}]
{a}.max({k}, keepdims=True)
np.prod(1 + np.sin({a}) / {a}.size, {k})
np.cumsum({a}, {k}) / {a}.shape[{k}]
np.sort({a}, {k})
np.roll({a}, 2, {k})
np.diff({a}, axis={k}, prepend=0.5)
np.concatenate([{a}, like({b}, {a})], {k})
np.stack([{a}, like({b}, {a})], {k})
np.pad({a}, 1)
np.repeat({a}, 2, {k})
np.take({a}, [0, -1, 0], {k})
np.take({a}, pick({b}, {a}.shape[{k}]), {k})
{a}[pick({b}, len({a}))]
{a}[np.arange(len({a})) % 3 != 1]
np.tanh({a} @ like({b}, {a}.T if {a}.ndim < 3 else {a}.mT))
np.multiply.outer({a}, {b}.flatten()[:2])
ab.compile(lambda x: np.sin(x) * {b}.mean())({a})
""".strip().splitlines()

STATEMENTS = """
{a}[{s}] = like({b}, {a}[{s}])
{a}[{s}] = like({a}[{t}], {a}[{s}])
{a}[{s}] = 0.75
{a}[{s}] += np.sin(like({b}, {a}[{s}]))
{a} *= np.cos(like({b}, {a}))
{a}[...] = np.flip({a}, {k})
{a}[1:] -= {a}[:-1]
{a}[like({b}, {a}) > 0.123] = {b}.mean()
{a}[pick({b}, len({a}))] *= 0.5
{a}[[0, -1]] = {a}[[-1, 0]]
np.add.at({a}, np.arange(len({a})) // 2, like({b}, {a}) / 2)
np.sin({a}, out={a})
""".strip().splitlines()

NAMES = {
    "ab": ab,
    "np": np,
    "like": lambda b, a: b if b.shape == a.shape else np.resize(b, a.shape),
    "pick": lambda b, n: np.sum(b > 0.123) % n,
}


def subscript(rng, shape):
    def entry(n):
        start = rng.randrange(n)
        return rng.choice([":", "::-1", "::2", f"{start}:", f"{start}::-2", "1:-1", str(start - n)])

    return ", ".join([entry(n) for n in shape[: rng.randint(1, len(shape))]] + ["..."])


def random_program(seed):
    """A function, and its arguments. Each line is tried in NumPy as it is drawn."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    args = [numbers.normal(size=rng.choice(SHAPES)) for _ in range(2)]
    arrays, lines = {"x0": args[0].copy(), "x1": args[1].copy()}, []
    while len(lines) < 10:
        a = rng.choice([name for name in [*arrays, *[*arrays][-2:] * 2] if arrays[name].ndim])
        shape = arrays[a].shape
        parts = {"s": subscript(rng, shape), "t": subscript(rng, shape)}
        parts |= {"a": a, "b": rng.choice([*arrays]), "k": rng.randrange(len(shape))}
        if rng.random() < 0.35:
            lines.append(rng.choice(STATEMENTS).format(**parts))
            in_numpy(lambda: exec(lines[-1], NAMES | arrays))
            continue
        source = rng.choice(EXPRESSIONS).format(**parts)
        value = in_numpy(lambda source=source: eval(source, NAMES | arrays))
        if 0 < value.size < 3000 and value.ndim < 5:
            lines.append(f"x{len(arrays)} = {source}")
            arrays[f"x{len(arrays)}"] = value
    # What is not returned can be fused away or updated in place.
    lines.append(f"return {rng.choice([*arrays])}, {[*arrays][-1]}, {rng.choice([*arrays])}")
    source, names = "\n    ".join(["def program(x0, x1):", *lines]), dict(NAMES)
    print(source, [x.shape for x in args])
    exec(source, names)
    return names["program"], args


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_is_numpys(seed):
    program, args = random_program(seed)
    assert_as_numpy(program, *args, rtol=1e-9)
    assert_differentiable(program, *args, rtol=1e-4)
    if sum(x.size for x in args) < 700:
        assert_sparse_derivatives(program, *args)
    if seed % 4 == 0:
        batch = [np.multiply.outer(np.linspace(0.5, 1.5, 19), x) for x in args]
        rows = [in_numpy(program, *row) for row in zip(*batch, strict=True)]
        assert_same(ab.vmap(program)(*batch), ab.tree.map(lambda *x: np.stack(x), *rows), 1e-9)
