"""Exported C compiles cleanly and computes what the model does, or the export is refused."""

import re
from typing import NamedTuple

import arbelos as ab
import numpy as np
import pytest
import scipy.special
from exported import Exported, build, output, tool
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
V, LONG = RNG.uniform(0.2, 0.8, 4), RNG.normal(size=300)
A, BIG = (RNG.normal(size=(n, n)) / n + np.roll(np.eye(n), 1, 0) for n in (4, 20))
TABLE = ab.interpolant([np.linspace(0, 1, 50)], np.sin(np.linspace(0, 3, 50)))


def pendulum(t, x, u=0.0, p=1.0):
    return np.stack([x[1], u - p * np.sin(x[0])])


def assigned(x, k):
    y = x.copy()
    y[k] = 7
    y[::3] += x[k + 1]
    return y, x[k]


def spectra(a):
    w, v = np.linalg.eigh(a + a.T)
    return w, (v * w) @ v.T, np.linalg.svd(a)[1], np.linalg.pinv(a[:3]), abs(np.linalg.qr(a)[1])


def elimination(a):
    slope = ab.grad(lambda b: np.linalg.solve(a, b)[0])(a[0])
    return np.linalg.inv(a), np.linalg.det(a), np.linalg.cholesky(a @ a.T), slope


UNARY = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp exp2 expm1 log log2"
UNARY += " log10 log1p sqrt cbrt floor ceil rint trunc sign abs"
BINARY = "power hypot arctan2 fmod mod floor_divide minimum maximum copysign logaddexp"
MODELS = {
    "unary": (lambda x: [getattr(np, name)(x) for name in UNARY.split()], V),
    "binary": (lambda x, y: [getattr(np, name)(x, y) for name in BINARY.split()], V, -V[::-1]),
    "special": (lambda x: (scipy.special.erf(x), scipy.special.gammaln(x)), V),
    "hessian": (ab.hess(lambda x: np.sum(np.tanh(x[:2]) * x[2:] ** 3)), V),
    "zeros": (ab.jac(lambda x: x[:3] ** 2), V),
    "matrix": (lambda a, x: (a[:3].T, a @ x), A, V),
    "arrays": (lambda x: (np.cumsum(x), np.sort(x), x.max(), x @ LONG, np.argmin(x)), LONG),
    "fourier": (lambda x: abs(np.fft.rfft(x)), LONG),
    "gradient": (ab.grad(lambda x: np.sum(np.diff(x) ** 2 * np.exp(x[1:]))), LONG),
    "indices": (assigned, LONG, 5),
    "elimination": (elimination, A),
    "large elimination": (elimination, BIG),
    "spectra": (spectra, A),
    "table": (lambda x: (TABLE(x[0]), np.interp(x, np.arange(300) / 299, LONG)), V),
    "scan": (lambda x: ab.scan(lambda c, u: (0.9 * c + u, c), 0.0, x), LONG),
    "while": (lambda x: ab.while_loop(lambda y: y.sum() < 99, lambda y: 2 * y, x), V),
    "cond": (lambda x: ab.cond(x[0] > x[1], np.sin, np.cos, x), LONG),
    "rk4": (ab.jac(lambda x: ab.discretize(pendulum, 0.1, n_steps=9)(0.0, x, 1.0, 2.0)), V[:2]),
    "radau5": (lambda x: ab.discretize(pendulum, 0.1, "radau5")(0.0, x, 1.0, 2.0), V[:2]),
    "root": (ab.jac(lambda p: ab.root(lambda x: x * np.exp(x) - p, np.ones(4))), V),
    "tsit45": (
        lambda x: ab.odeint(pendulum, (0, 2), x, "tsit45", np.arange(3.0), 1e-6, 1e-6),
        V[:2],
    ),
    "switches": (
        ab.jac(
            lambda x: ab.odeint(lambda t, y: (t % 2 < x[1]) + 2.0 * (y > 1), (0, 3), x[0], "tsit45")
        ),
        np.array([0.7, 0.5]),
    ),
}


@pytest.mark.parametrize(("real", "tolerance"), [(np.float64, 1e-11), (np.float32, 3e-4)])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_numbers_in_c(name, real, tolerance, tmp_path):
    func, *args = MODELS[name]
    exported = Exported(func, args, tmp_path, real)
    for found, expected in zip(exported(*args), exported.outputs, strict=True):
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    if real is np.float32:
        assert "double" not in exported.text


def test_large_arrays_of_integers_divide_exactly_in_single_precision(tmp_path):
    a, b = 2**24 - 150 + np.arange(300), np.resize([1, -3, 7, 0], 300)
    found = Exported(lambda a, b: a // b, (a, b), tmp_path, np.float32)(a, b)[0]
    assert_array_equal(found, a // np.where(b, b, 2**40))


def test_integers_divide_as_in_numpy(tmp_path):
    def func(a, b):
        return a // b, a % b, a * b, a / b, a > b, abs(a), a << 2, a >> 1, a.astype(np.uint8)

    a, b = np.array([7, -7, 7, -7, 0, 2**20]), np.array([2, 2, -2, -2, 5, 3])
    for found, expected in zip(Exported(func, (a, b), tmp_path)(a, b), func(a, b), strict=True):
        assert found.dtype.kind == expected.dtype.kind
        assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("func", "good", "bad"),
    [
        (lambda k: ab.array(LONG)[k], -300, 300),
        (lambda k: k * k, 9, 2**20),
        (lambda p: ab.root(lambda x: x**2 - p, 1.0), 2.0, -2.0),
        (np.linalg.inv, A, 0 * A),
        (np.linalg.inv, BIG, 0 * BIG),
        (np.linalg.cholesky, np.eye(20), -np.eye(20)),
    ],
)
def test_a_failure_is_a_status(func, good, bad, tmp_path):
    exported = Exported(func, (good,), tmp_path)
    assert_allclose(exported(good)[0], exported.outputs[0], atol=1e-12)
    with pytest.raises(ArithmeticError):
        exported(bad)


def test_loops_stay_loops_and_tables_are_constant(tmp_path):
    def func(x):
        return ab.scan(lambda c, u: (np.sin(c) + u, c), 0.0, np.tile(x * LONG, 300))[0]

    text = Exported(func, (LONG,), tmp_path).text
    assert text.count("sin(") == 1
    assert re.findall(r"static (?!const|inline|int |void )", text) == []


@ab.struct
class JointState:
    pos: float
    vel: float = ab.field(default=0.0, metadata={"description": "rad/s */ oops\n??/"})


class Gains(NamedTuple):
    p: float
    int: int


@ab.struct
class Arm:
    joints: tuple
    q: np.ndarray
    label: str = ab.field(static=True, default="left")


def move(arm, gains, limits, *, double):
    joints = tuple(j.replace(pos=j.pos + gains.p * j.vel) for j in arm.joints)
    return arm.replace(joints=joints, q=arm.q.T * limits["high"]), gains.int * double


def export_move(folder):
    arm = Arm((JointState(1.0, 2.0), JointState(3.0, 4.0)), np.arange(6.0).reshape(2, 3))
    return ab.codegen(
        move,
        (arm, Gains(0.5, 3), {"low": 0.0, "high": 2.0}),
        return_names=("arm_new", "count"),
        kwargs={"double": 2},
        input_descriptions={"arm": "ends with a backslash \\"},
        output_dir=folder,
    )


@pytest.mark.parametrize("compiler", ["gcc", "g++", "clang", "clang++"])
def test_trees_are_structs_that_two_headers_share(compiler, tmp_path):
    def speed(joint):
        return abs(joint.vel)

    sources = (
        export_move(tmp_path)[1],
        ab.codegen(speed, (JointState(0.0),), output_dir=tmp_path)[1],
    )
    for source in sources:
        build("gcc", "-std=c99", "-c", source, "-o", source.with_suffix(".o"))
    text = """#include <stdio.h>
#include "move.h"
#include "speed.h"
int main(void) {
    move_arg_t arg; move_res_t res; move_work_t work;
    speed_arg_t one; speed_res_t size; speed_work_t room;
    joint_state_t joint;
    if (move_init(&arg, &res, &work)) return 1;
    arg.gains.int_ += arg.double_;
    arg.limits.high += 1.0f;
    if (move_step(&arg, &res, &work)) return 1;
    one.joint = joint = res.arm_new.joints[1];
    if (speed_step(&one, &size, &room)) return 1;
    printf("%g %g %d %g", (double)joint.pos, (double)res.arm_new.q[1], res.count,
        (double)size.result);
    return 0;
}
"""
    objects = [source.with_suffix(".o") for source in sources]
    assert output(tmp_path, text, *objects, compiler=compiler) == "5 9 10 4"


def test_two_layouts_under_one_name_do_not_compile(tmp_path):
    for name, pos in ("one", 0.0), ("two", np.zeros(2)):
        ab.codegen(ab.compile(lambda j: j.vel, name=name), (JointState(pos),), output_dir=tmp_path)
    tool("gcc")
    with pytest.raises(AssertionError, match="joint_state_t"):
        output(tmp_path, '#include "one.h"\n#include "two.h"\nint main(void) { return 0; }\n')


def test_an_export_is_deterministic(tmp_path):
    first, second = ([p.read_text() for p in export_move(tmp_path / name)] for name in "ab")
    assert first == second


@pytest.mark.parametrize("keys", [["θ", "for"], ["a b", "1st"], ["NAN", "errno", "_X", "class"]])
def test_awkward_names_give_valid_code(keys, tmp_path):
    def total(values):
        return sum(values.values())

    _, source = ab.codegen(total, (dict.fromkeys(keys, 1.0),), output_dir=tmp_path)
    build("gcc", "-std=c99", "-fsyntax-only", source)
    build("g++", "-fsyntax-only", "-x", "c++", source.with_suffix(".h"))


@pytest.mark.parametrize(
    ("func", "arg", "words"),
    [
        (lambda x: ab.odeint(pendulum, (0, 1), x), V[:2], "ode Bdf"),
        (lambda p: ab.minimize(lambda x: (x - p) ** 2, 0.0).x, 1.0, "ipopt"),
        (np.linalg.eigvalsh, BIG, "Eigenvalues"),
        (lambda d: d["int"], {"int": 1.0, "int_": 2.0}, "both be the C member"),
        (ab.jac(np.sin, sparse=True), V, "sparse matrix"),
        (lambda x: np.maximum(x, 1e-100), 1.0, "single precision"),
        (lambda k: k, 2**40, "does not fit its C type"),
    ],
)
def test_what_cannot_be_exported_is_named_and_leaves_no_files(func, arg, words, tmp_path):
    with pytest.raises(ab.CodegenError, match=words):
        ab.codegen(ab.compile(func, name="f"), (arg,), output_dir=tmp_path / "out")
    assert not [*tmp_path.iterdir()]


def test_an_integer_in_a_float_field_is_real_and_the_name_can_be_chosen(tmp_path):
    @ab.struct
    class Gains:
        slope: float
        count: int

    header, _ = ab.codegen(
        lambda k: k.slope * k.count, (Gains(2, 3),), name="law", output_dir=tmp_path
    )
    assert header.name == "law.h"
    assert all(x in header.read_text() for x in ("float slope;", "int32_t count;", "law_step("))


@pytest.mark.parametrize(
    "func",
    [
        lambda k: np.where(k | 4, 1, 2),
        lambda k: (k & 4) == 3,
        lambda k: (k | 1) != 2,
        lambda k: (k < 1) & (k > 2),
        lambda k: (k != 1) | (k != 2),
    ],
)
def test_a_condition_whose_result_is_plain_draws_no_warning(func, tmp_path):
    assert Exported(func, (1,), tmp_path)(5) == [func(np.int64(5))]


def test_no_struct_takes_the_name_of_a_standard_type(tmp_path):
    names = "IntFast8 UintLeast16 UInt8 Float32 SigAtomic Imaxdiv Wctrans PthreadMutex Speed Int"
    examples = tuple(NamedTuple(name, [("int_fast8_t", float)])(1.0) for name in names.split())
    _, source = ab.codegen(lambda *all: all, examples, name="f", output_dir=tmp_path)
    headers = "inttypes pthread signal sys/types termios wctype"
    text = "".join(f"#include <{name}.h>\n" for name in headers.split())
    text += f'typedef float float32_t;\n#include "{source}"\nint main(void) {{ return 0; }}\n'
    assert output(tmp_path, text, "-D_DEFAULT_SOURCE") == ""


def test_dense_products_are_loops_and_repeated_calls_stay_calls(tmp_path):
    @ab.compile
    def rates(x):
        for _ in range(30):
            x = np.arctan(np.roll(x, 1) * x + 0.5)
        return x

    def model(a, x):
        return a @ (a + 1) @ a.T, rates(x + rates(x + rates(x)))

    args = RNG.normal(size=(12, 12)), V
    exported = Exported(model, args, tmp_path)
    assert exported.text.count("atan(") == 30 * len(V)
    assert exported.text.count(" * ") < 12**3 / 4
    for found, wanted in zip(exported(*args), model(*args), strict=True):
        assert_allclose(found, wanted)


def test_the_directions_of_a_jacobian_are_loops_with_the_same_bits(tmp_path):
    def chain(x):
        for _ in range(4):
            x = x + 0.1 * np.roll(x, 1) * np.roll(x, -3) - 0.01 * np.sum(x) * x
        return x

    slope, x = ab.jac(chain), RNG.normal(size=11)
    exported = Exported(slope, (x,), tmp_path)
    assert len(re.findall(" [-*] ", exported.text)) < slope.lower(x).op_count / 3
    assert_array_equal(exported(x)[0], slope(x))


def test_a_function_of_large_arrays_is_written_once(tmp_path):
    @ab.compile
    def relax(x, order, gain):
        for _ in range(6):
            x = np.arctan(x[order] + gain * np.cumsum(x))
        return x, np.sum(x)

    def model(x, order):
        y, first = relax(x, order, x[0] / 9)
        z, second = relax(y, order[::-1], first / 99)
        last, third = relax(z, order, second / 99)
        return y + last * third

    args = LONG, RNG.permutation(300)
    exported = Exported(model, args, tmp_path)
    assert exported.text.count("(work, ") == 3
    assert_allclose(exported(*args)[0], model(*args), atol=1e-9)
