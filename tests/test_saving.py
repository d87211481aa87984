"""A function or a problem that is saved and loaded is the same, and a bad file is refused."""

import collections
import enum
import random
import subprocess
import sys
import zlib
from pathlib import Path

import arbelos as ab
import layouts
import numpy as np
import pytest
from control_problems import riccati
from exported import Exported
from kinds import KINDS, X

FILES = Path(__file__).parent / "files"
Pair = collections.namedtuple("Pair", "low high")


class Mode(enum.Enum):
    FAST, EXACT = 1, 2


@ab.struct
class Body:
    position: np.ndarray
    mass: float
    mode: Mode = ab.field(static=True, default=Mode.FAST)


BODY = Body(X, 2.0)


def nested(body, order, gains, *, scale):
    moved = body.replace(position=body.position**order * gains["p"] + gains["d"][1])
    return {"z": moved, "a": Pair(scale * body.mass, None), "counts": [np.sum(body.position > 0.5)]}


ARGS = BODY, 2, {"p": 3.0, "d": (X, np.float32(1))}


@pytest.fixture
def reloaded(tmp_path):
    def reload(f, *args, **kwargs):
        ab.save(f, tmp_path / "f.arb", *args, **kwargs)
        return ab.load(tmp_path / "f.arb")

    return reload


def assert_same(found, expected):
    assert ab.tree.structure(found) == ab.tree.structure(expected)
    for ours, theirs in zip(*map(ab.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def elsewhere(script, *args):
    done = subprocess.run(
        [sys.executable, "-I", "-c", script, *args], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_step_keeps_its_bits_and_its_derivatives(reloaded, kind):
    f, g = KINDS[kind], reloaded(KINDS[kind], np.ones(3))
    assert_same(g(X), ab.compile(f)(X))
    assert_same(ab.vmap(g)(np.stack([X, X / 2])), ab.vmap(f)(np.stack([X, X / 2])))
    np.testing.assert_allclose(ab.jac(g)(X), ab.jac(f)(X), rtol=1e-12)
    slope = ab.grad(lambda x: np.sum(g(x)))
    assert_same(reloaded(slope, X)(X), slope(X))


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_version_opens_whole(version):
    f = ab.load(FILES / f"version-{version}-function.arb")
    found, slopes = f(BODY), ab.jvp(f)(BODY, Body(np.ones(3), 0.0))
    assert [*found] == [*KINDS]
    for kind, plain in KINDS.items():
        np.testing.assert_allclose(found[kind], plain(X), rtol=1e-6, err_msg=kind)
        np.testing.assert_allclose(
            slopes[kind], ab.jvp(plain)(X, np.ones(3)), 1e-5, 1e-7, err_msg=kind
        )
    end = ab.load(FILES / f"version-{version}-problem.arb").solve(args=(Body(X, 4.0), "sphere"))
    np.testing.assert_allclose(end.x["point"], 2 * X / np.linalg.norm(X), rtol=1e-6)


def assert_close(found, expected):
    assert ab.tree.structure(found) == ab.tree.structure(expected)
    for ours, theirs in zip(*map(ab.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-7 * np.max(np.abs(theirs)))


def with_derivatives(f):
    """The results, their tangents and a gradient, at the arguments of `layouts`."""

    def total(args):
        return sum(np.sum(np.sin(leaf)) for leaf in ab.tree.leaves(f(*args)))

    args = layouts.ARGS
    return f(*args), ab.jvp(lambda args: f(*args))(args, args), ab.grad(total)(args)


@pytest.fixture(scope="module")
def traced_layouts():
    return with_derivatives(ab.compile(layouts.function))


# Builds with `MAX_UNROLLED` and `MAX_SMALL` at 128 and 8, and at 512 and 32, wrote the last two.
WRITERS = ["version-1-layouts", "version-2-halved", "version-2-doubled"]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_function_is_the_same_whatever_its_writer_unrolled(reloaded, traced_layouts, writer):
    f = ab.load(FILES / f"{writer}-function.arb")
    assert_close(with_derivatives(f), traced_layouts)
    assert_same(reloaded(f)(*layouts.ARGS), f(*layouts.ARGS))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_problem_is_the_same_whatever_its_writer_unrolled(reloaded, writer):
    loaded, (short, long) = ab.load(FILES / f"{writer}-problem.arb"), layouts.ARGS
    both = np.concatenate([2 * short, long])
    for problem in loaded, reloaded(loaded):
        end = problem.solve(args=(2 * short, long))
        np.testing.assert_allclose(end.x, [np.mean(both), np.mean(both**2)], rtol=1e-7)
    slopes = ab.grad(lambda short: loaded.solve(args=(short, long)).x[1])(short)
    np.testing.assert_allclose(slopes, 2 * short / both.size, rtol=1e-7)


def test_eliminations_are_the_same_as_loops_and_as_routines():
    f, v = ab.load(FILES / "version-2-eliminations-function.arb"), layouts.ARGS[0]
    assert_close(ab.jvp(f)(v, v), ab.jvp(layouts.eliminations)(v, v))
    assert_close(f(v), layouts.eliminations(v))


def test_a_saved_control_problem_solves_and_differentiates():
    f, x = ab.load(FILES / "version-2-control-function.arb"), np.array([0.1, -0.2])
    gain = riccati(20)[0]
    np.testing.assert_allclose(f(x), -gain @ x, rtol=1e-6)
    np.testing.assert_allclose(ab.jac(f)(x), -gain, rtol=1e-9)


def test_small_numbers_large_numbers_and_distant_operands_are_kept(reloaded):
    def f(x, n):
        y = x
        for _ in range(66_000):
            y = y + x
        return y, n * np.array([65_534, 65_535, 65_536, -2, 2**62])

    y, counts = reloaded(f, 1.0, 1)(0.5, 1)
    assert y == 33_000.5 and counts.tolist() == [65_534, 65_535, 65_536, -2, 2**62]


def test_a_table_of_150_megabytes_is_kept(reloaded):
    table = np.arange(19_000_000.0)
    g = reloaded(lambda x: x * table, 1.0)
    np.testing.assert_array_equal(g(2.0), 2 * table)


def test_trees_names_and_static_values_are_kept(reloaded):
    f = ab.compile(nested, static_argnames="order", return_names=["out"])
    g = reloaded(f, *ARGS, scale=0.5)
    expected = f(*ARGS, scale=4.0)
    assert_same(g(*ARGS, scale=4), expected)
    assert_same(g({"position": [*X], "mass": 2}, gains=ARGS[2], scale=4.0), expected)
    assert [*g(*ARGS, scale=1.0)] == ["z", "a", "counts"]
    assert (g.name, g.arg_names, g.return_names) == ("nested", f.arg_names, ["out"])
    assert_same(reloaded(g)(*ARGS, scale=4.0), expected)
    assert_same(reloaded(f.lower(*ARGS, scale=1.0))(*ARGS, scale=4.0), expected)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((BODY, 3, ARGS[2]), "saved for order=2"),
        ((BODY.replace(mode=Mode.EXACT), *ARGS[1:]), "body.mode is static"),
        (
            (BODY.replace(position=X[:2]), *ARGS[1:]),
            r"body.position was saved as float64 of shape \(3,\)",
        ),
        ((X, *ARGS[1:]), "body must be a Body"),
        ((BODY, 2, {"p": 3.0}), "must have the keys"),
        ((BODY, 2, {"p": 3.0, "d": (X, np.float64(1))}), r"gains\['d'\]\[1\] was saved as float32"),
    ],
)
def test_arguments_unlike_the_saved_ones_are_refused(reloaded, args, words):
    g = reloaded(ab.compile(nested, static_argnames="order"), *ARGS, scale=0.5)
    with pytest.raises(ab.ShapeDtypeError, match=words):
        g(*args, scale=0.5)


def test_a_class_that_is_not_imported_comes_back_as_a_record(tmp_path):
    ab.save(
        lambda body: (body.replace(mass=body.mass**2), Pair(1.0, body.mass)), tmp_path / "f", BODY
    )
    script = """if True:
        import pickle, sys, numpy as np, arbelos as ab
        f = ab.load(sys.argv[1])
        body, pair = f({"position": np.ones(3), "mass": 3.0})
        assert (type(body).__name__, body.mass, body.mode, pair.high) == ("Body", 9, "FAST", 3)
        assert f(pickle.loads(pickle.dumps(body)))[0].mass == 81
        assert ab.grad(lambda body: f(body)[0].mass)(body).mass == 18
        assert "test_saving" not in sys.modules"""
    elsewhere(script, tmp_path / "f")


def test_sparse_matrices_and_solutions_are_results_too(tmp_path):
    def f(x):
        return ab.jac(np.diff, sparse=True)(x), ab.minimize(lambda y: np.sum((y - x) ** 2), 0 * x)

    ab.save(f, tmp_path / "f", X)
    script = """if True:
        import sys, numpy as np, arbelos as ab
        matrix, end = ab.load(sys.argv[1])(np.arange(3.0))
        assert matrix.nnz == 4 and matrix.toarray().tolist() == [[-1, 1, 0], [0, -1, 1]]
        assert isinstance(end, ab.Solution) and end.success and np.allclose(end.x, [0, 1, 2])"""
    elsewhere(script, tmp_path / "f")


def test_a_loaded_function_exports_as_the_same_c(reloaded, tmp_path):
    def texts(f):
        return [path.read_text() for path in ab.codegen(f, (X,), output_dir=tmp_path)]

    assert texts(reloaded(KINDS["loops"], X)) == texts(KINDS["loops"])


def measure(x):
    return x


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: ab.callback(measure, x, x), "callback `measure`"),
        (
            lambda x: ab.odeint(lambda t, y: ab.callback(measure, y, y), (0, 1), x, "tsit45"),
            "`measure`",
        ),
        (lambda x: ab.minimize(lambda y: (y - x) @ y, x, method="BFGS").x, "(?i)BFGS"),
        (
            lambda x: ab.minimize(lambda y: (y - x) @ y, x, options={"output_file": "log"}).x,
            "output_file",
        ),
        (lambda x: Body(x, 1.0, mode=lambda: 1), "static value <function"),
    ],
)
def test_what_is_not_ir_is_refused_by_name_and_the_old_file_stays(tmp_path, f, words):
    (tmp_path / "f").write_text("old")
    with pytest.raises(ab.FileError, match=words):
        ab.save(f, tmp_path / "f", X)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_systems_errors_are_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        ab.load(tmp_path / "missing")
    with pytest.raises(IsADirectoryError):
        ab.save(np.sin, tmp_path, 1.0)


@pytest.fixture
def good(tmp_path):
    ab.save(lambda x: KINDS["loops"](x) + x[np.arange(300) % 3 * 1].sum(), tmp_path / "f", X)
    return (tmp_path / "f").read_bytes()


def loading(tmp_path, contents):
    (tmp_path / "f").write_bytes(contents)
    return ab.load(tmp_path / "f")


def test_every_truncation_and_every_altered_byte_is_refused(tmp_path, good):
    for k in [*range(40), *range(40, len(good), 17)]:
        with pytest.raises(ab.FileError, match="truncated"):
            loading(tmp_path, good[:k])
        with pytest.raises(ab.FileError):
            loading(tmp_path, good[:k] + bytes([good[k] ^ 1 << k % 8]) + good[k + 1 :])


def test_a_foreign_a_newer_and_an_oversized_file_are_told_apart(tmp_path, good):
    with pytest.raises(ab.FileError, match="not a file that Arbelos saved"):
        loading(tmp_path, b"\x93NUMPY" * 9)
    with pytest.raises(ab.FileError, match="version 3, which is newer"):
        loading(tmp_path, good[:8] + b"\x03" + good[9:])
    with (tmp_path / "f").open("wb") as file:
        file.write(good[:16] + b"\x01" + good[17:])
        file.truncate(2**32 + len(good))
    with pytest.raises(ab.LimitError, match="may have"):
        ab.load(tmp_path / "f")
    with (tmp_path / "f").open("wb") as file:
        file.write(good)
        file.truncate(2**36)
    with pytest.raises(ab.FileError, match="too long"):
        ab.load(tmp_path / "f")


def test_behind_a_good_checksum_the_verifier_and_the_checks_of_indices_hold(tmp_path, good):
    rng, outcomes = random.Random(0), collections.Counter()
    for _ in range(1500):
        bad = bytearray(good)
        bad[rng.randrange(24, len(bad))] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
        bad[20:24] = zlib.crc32(bad[:20] + bad[24:]).to_bytes(4, "little")
        try:
            g = loading(tmp_path, bad)
        except ab.Error:
            outcomes["refused"] += 1
            continue
        try:
            # An altered loop may be endless, so it is compiled and not run.
            g.lower(X)._find(X)[0].program.keep_to_one_thread()
            outcomes["compiled"] += 1
        except (ab.Error, TypeError):
            outcomes["unlike"] += 1
    assert min(outcomes["refused"], outcomes["compiled"]) > 100

    places = np.arange(300) * 7 % 300
    ab.save(lambda x: x[places], tmp_path / "f", np.ones(300))
    good = (tmp_path / "f").read_bytes()
    bad = bytearray(good.replace(places.tobytes(), (places * 10**9).tobytes()))
    bad[20:24] = zlib.crc32(bad[:20] + bad[24:]).to_bytes(4, "little")
    with pytest.raises(IndexError):
        loading(tmp_path, bad)(np.ones(300))


@pytest.mark.parametrize(
    ("length", "old", "new", "words"),
    [
        (3, b"unrolled\xc3\xa7outputs", b"unrolled\xc2\xa7outputs", "does not fit its shapes"),
        (1, b"unrolled\xc3", b"unrolled\xc2", "not passed that way"),
        (5000, b"unrolled\xc2", b"unrolled\xc3", "not passed that way"),
        (3, b"\xa6Scalar\x93", b"\xd9\x05Dense\x93", "does not hold a valid program"),
    ],
)
def test_a_file_that_misstates_a_layout_is_refused(tmp_path, length, old, new, words):
    ab.save(lambda x: np.linalg.det(np.resize(x, (5, 5))), tmp_path / "f", np.ones(length))
    good = (tmp_path / "f").read_bytes()
    bad = bytearray(good.replace(old, new))
    assert bad != good
    bad[20:24] = zlib.crc32(bad[:20] + bad[24:]).to_bytes(4, "little")
    with pytest.raises(ab.FileError, match=words):
        loading(tmp_path, bad)


def sphere():
    def distance(x, body, shape):
        return np.sum((x["point"] - body.position) ** 2)

    def surface(x, body, shape):
        return {shape: x["point"] @ x["point"] - body.mass}

    return ab.Problem(distance, {"point": np.ones(3)}, (BODY, "sphere"), surface)


def test_a_problem_solves_as_it_did(reloaded, method):
    problem, loaded = sphere(), reloaded(sphere())
    other = {"args": (Body(2 * X, 1), "sphere"), "constr_bounds": ({"sphere": -1}, {"sphere": 0.5})}
    assert isinstance(loaded, ab.Problem)
    for request in {}, other, {"bounds": (0.5, None), "warm_start": problem.solve()}:
        found, expected = (each.solve(method=method, **request) for each in (loaded, problem))
        assert found.success and found.nit == expected.nit
        assert_same((found.x, found.lam_g), (expected.x, expected.lam_g))
    with pytest.raises(ValueError, match="saved as 'sphere'"):
        loaded.solve(args=(BODY, "cube"))


def test_a_loaded_problem_is_differentiable_and_needs_no_source(reloaded, tmp_path):
    loaded = reloaded(sphere())
    slope = ab.grad(lambda mass: loaded.solve(args=(Body(X, mass), "sphere")).x["point"][0])(4.0)
    assert slope == pytest.approx(X[0] / np.linalg.norm(X) / 4)
    script = """if True:
        import sys, numpy as np, arbelos as ab
        end = ab.load(sys.argv[1]).solve(args=({"position": [0, 3, 4], "mass": 1}, "sphere"))
        assert np.allclose(end.x["point"], [0, 0.6, 0.8])"""
    elsewhere(script, tmp_path / "f.arb")


def test_dicts_and_tuples_stand_for_the_structs_of_a_loaded_problem(reloaded):
    def distance(x):
        return np.sum((x["body"].position - X) ** 2) + (x["body"].mass - 5) ** 2

    loaded = reloaded(ab.Problem(distance, {"body": Body(np.zeros(3), 0.0)}))
    for start in {"mass": 2.0, "position": np.arange(7, 10)}, (np.arange(7, 10), 2.0):
        end = loaded.solve({"body": start}, options={"max_iter": 0}).x["body"]
        assert (end.position.tolist(), end.mass) == ([7, 8, 9], 2)
    for upper in {"mass": 2.0, "position": None}, (None, 2.0):
        end = loaded.solve(bounds=(None, {"body": upper})).x["body"]
        np.testing.assert_allclose([*end.position, end.mass], [*X, 2], rtol=1e-6)
    with pytest.raises(ab.ShapeDtypeError, match="'position', 'mass'"):
        loaded.solve({"body": {"weight": 2.0, "position": X}})


def digits(given):
    tens, ones = given.values()
    return 10 * tens + ones + np.sum(given["q"])


def test_a_problem_sees_a_dict_in_the_order_that_it_is_given():
    problem = ab.Problem(lambda x, c: (x - digits(c[0])) ** 2, 0.0, ([{"p": 1.0, "q": 2.0}],))
    for given in {"q": 2.0, "p": 1.0}, {"p": 3.0, "q": 4.0}:
        assert problem.solve(args=([given],)).x == pytest.approx(digits(given))
    problem = ab.Problem(
        lambda x, c: (x - np.sum(next(iter(c.values())))) ** 2, 0.0, ({"p": X, "q": X},)
    )
    assert problem.solve(args=({"q": [1, 2, 4], "p": [0, 0, 0]},)).x == pytest.approx(7)


def test_what_was_loaded_refuses_a_dict_in_another_order_if_it_reads_the_order(reloaded):
    saved, given = {"q": 1.0, "p": 2.0}, {"p": 3.0, "q": 4.0}
    f = reloaded(digits, saved)
    problem = reloaded(ab.Problem(lambda x, c: (x - digits(c)) ** 2, 0.0, (saved,)))
    for call in f, lambda c: problem.solve(args=(c,)).x:
        with pytest.raises(ab.ShapeDtypeError, match=r"order \['q', 'p'\]"):
            call(given)
        assert call(saved) == pytest.approx(13)
    assert reloaded(lambda c: c["p"] - c["q"], saved)(given) == -1


def test_a_function_that_was_saved_or_lowered_in_float32_exports(reloaded, tmp_path):
    x, f = np.float32([0.1, 3.0]), ab.compile(lambda x: np.sum(x * x))
    cases = [(f.lower(x), f(x)), (reloaded(f, x), f(x)), (ab.grad(reloaded(f, x)), 2 * x)]
    for k, (g, expected) in enumerate(cases):
        exported = Exported(g, (x,), tmp_path / str(k), np.float32)
        np.testing.assert_array_equal(exported(x)[0], expected)


def test_a_static_named_tuple_is_known_by_its_fields(tmp_path):
    gains, swapped = (collections.namedtuple("Gains", fields) for fields in ("p i", "i p"))
    law = ab.compile(lambda x, k: x * k.p, static_argnames="k")
    ab.save(law, tmp_path / "f", 1.0, gains(2, 3))
    loaded = ab.load(tmp_path / "f")
    assert loaded(1.0, gains(2, 3)) == 2
    with pytest.raises(ab.ShapeDtypeError, match=r"Gains\(p=2, i=3\)"):
        loaded(1.0, swapped(2, 3))


def test_what_is_saved_can_be_loaded_whatever_its_arguments_are_called(tmp_path):
    ab.save(lambda arg1, *rest: arg1 - rest[0], tmp_path / "f", 1.0, 2.0)
    assert ab.load(tmp_path / "f")(5.0, 1.0) == 4
    with pytest.raises(ab.FileError, match="'a b'"):
        ab.save(lambda **all: all["a b"], tmp_path / "f", **{"a b": 1.0})


@ab.struct
class Pose:
    position: np.ndarray


@pytest.mark.parametrize("wrap", [lambda pose: pose, lambda pose: pose.position, vars])
def test_an_example_stands_for_any_value_though_the_function_also_reads_it(wrap, tmp_path):
    target = Pose(np.ones(2))
    example, other = wrap(target), wrap(Pose(np.array([5.0, 7.0])))

    def error(given):
        return ab.tree.leaves(given)[0] - target.position, ab.tree.leaves(example)[0]

    ab.save(error, tmp_path / "saved", example)
    for fixed in ab.load(tmp_path / "saved"), ab.compile(error).lower(example):
        assert np.array_equal(fixed(other), [[4, 6], [1, 1]])
