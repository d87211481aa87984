"""Random Python functions, with branches, loops, exceptions and writes, mean what they mean.

`ARBELOS_TEST_SEEDS=0..5000` runs more of them. A failure prints the function.
"""

import contextlib
import copy
import io
import os
import random
import re
import runpy
import types

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose

SEEDS = range(*map(int, os.environ.get("ARBELOS_TEST_SEEDS", "0..80").split("..")))

# A few in a hundred meet one of these refusals, which the manual lists.
LIMITS = "shares its memory with another on some paths|length of this (list|sequence) depends"

HEAD = """
import math
import numpy as np

TOTAL = 0.0


def bump(box, by):
    box.level += by
    return box.level


def root(v):
    if v < -0.51:
        raise KeyError("low")
    return math.sqrt(v + 0.25)


def f(a, b, n, x, box):
    global TOTAL
    c, y, log = 0.5, np.ones(3), [0.25]
"""
TAIL = "    return a, b, c, y, log\n"

# `e` and `g` are expressions, `t` a test, `v` a variable and `i` an index.
EXPRESSIONS = """a; b; c; 0.375; x[{i}]; y[{i}]; box.level; TOTAL; log[-1]; ({e} + {g});
({e} - {g}); math.sin({e} * {g}); min({e}, {g}); max({e}, {g}); abs({e}); ({e} if {t} else {g});
bump(box, math.cos({e})); float(y.sum()); sum(w * 0.5 for w in x if w > 0.11); (0.5 * len(log))"""
TESTS = (
    "{e} < {g} + 0.013; {e} > 0.127; not {t}; ({t} and {t}); ({t} or {t}); -0.3 < {e} < 0.7; n > 1"
)
STATEMENTS = """{v} = {e}; {v} = {e}; {v} += {e}; a, b = b, {e}; x[{i}] = {e}; y[{i}] -= {e};
y = np.sin(y) + {e}; x *= 0.5; box.level = {e}; TOTAL += math.sin({e}); log.append({e});
print(round({e} + 0.0001237, 3) > 0.2)"""


def draw(rng, choices, depth):
    options = [each.strip() for each in choices.split(";")]
    text = rng.choice([x for x in options if depth or "{e}" not in x and "{t}" not in x] or options)
    parts = {
        "e": lambda: draw(rng, EXPRESSIONS, max(depth - 1, 0)),
        "t": lambda: draw(rng, TESTS, max(depth - 1, 0)),
        "v": lambda: rng.choice("abc"),
        "i": lambda: rng.choice(["0", "1", "-1", "n % 3"]),
    }
    parts["g"] = parts["e"]
    first, *rest = text.split("{")
    return first + "".join(parts[each[0]]() + each[2:] for each in rest)


def block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        kind, test = rng.random() if depth else 1, draw(rng, TESTS, 2)
        if kind < 0.2:
            lines += [f"if {test}:", *block(rng, depth - 1, in_loop)]
            lines += ["else:", *block(rng, depth - 1, in_loop)] if kind < 0.1 else []
        elif kind < 0.35:
            lines += [f"for k in range({rng.choice(['2', 'n'])}):", *block(rng, depth - 1, True)]
            lines += ["else:", *block(rng, 0, in_loop)] if kind < 0.23 else []
        elif kind < 0.43:
            count = f"j{depth}"
            lines += [f"{count} = 0", f"while {count} < 3 and {test}:", f"    {count} += 1"]
            lines += block(rng, depth - 1, True)
        elif kind < 0.53:
            leave = rng.choice(["break", "continue"]) if in_loop else TAIL.strip()
            lines += [f"if {test}:", f"    {leave}"]
        elif kind < 0.62:
            risk = f"    TOTAL += root({draw(rng, EXPRESSIONS, 1)})"
            caught = rng.choice(["ValueError", "KeyError", "Exception"])
            lines += ["try:", *block(rng, 0, in_loop), risk, *block(rng, 0, in_loop)]
            lines += [rng.choice([f"except {caught}:"] * 3 + ["finally:"]), *block(rng, 0, False)]
        else:
            lines.append(draw(rng, STATEMENTS, 2))
    return [f"    {line}" for line in lines]


def outcome(func, scope, args):
    """All that a call leaves behind."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result, error = func(*args), None
        except (ValueError, KeyError) as raised:
            result, error = (), type(raised)
    numbers = [*result, args[3], args[4].level, scope["TOTAL"]]
    return error, printed.getvalue(), np.hstack(numbers)


@pytest.mark.filterwarnings("ignore::arbelos.RetraceWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_function_means_what_it_means_in_python(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "program.py"
    path.write_text(HEAD + "\n".join(block(rng, 3, False) + block(rng, 2, False)) + "\n" + TAIL)
    print(path.read_text())
    plain, other = (runpy.run_path(str(path))["f"] for _ in range(2))
    compiled = ab.compile(other)
    for _ in range(6):
        a, b, level, *x = (rng.uniform(-1, 1) for _ in range(6))
        args = a, b, rng.randrange(5), np.array(x), types.SimpleNamespace(level=level)
        want = outcome(plain, plain.__globals__, copy.deepcopy(args))
        try:
            got = outcome(compiled, other.__globals__, args)
        except ab.TraceError as error:
            if not re.search(LIMITS, str(error)):
                raise
            pytest.skip(str(error).partition("\n")[0])
        assert got[:2] == want[:2]
        assert_allclose(got[2], want[2], rtol=1e-9, atol=1e-12)
