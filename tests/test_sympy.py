"""Kernels are compiled and run, and they and `lambdify` agree with SymPy's own evaluation."""

import random
import re
from pathlib import Path

import arbelos as ab
import numpy as np
import pytest
import sympy as sp
from arbelos import sympy as asp
from exported import output
from numpy.testing import assert_allclose

x, y, z = sp.symbols("x y z")
# Where Debian keeps Kokkos.
TRILINOS = Path("/usr/include/trilinos")
POINT = {x: 0.7, y: 1.3, z: 2.1}
ABI = {name: ("double", None) for name in "xyz"}
PRINTER = asp.KernelPrinter("c99")
FORMULAS = [
    x**3 / y**2 - 3 * z / (x * y),
    x ** sp.Rational(-3, 2) + sp.sqrt(y) ** 5 + z ** sp.Rational(1, 3) + x**y + x**-11,
    sp.pi / (sp.E * x) - sp.Rational(2, 3) * y + 1e-3 * z + 10**20 * (x - y) ** 60,
    sp.Piecewise((x, x > y), (y**2, (z > 2) & (x < 1)), (0, True))
    + 3 / sp.Piecewise((2, z > 2), (4, True)),
    sp.Max(x, y, -z) * sp.Min(x, y) - sp.Abs(x - y) + sp.sign(x - z) + sp.floor(z),
    sp.atan2(x, y) + sp.tanh(x * y) / sp.exp(-x * y) + sp.log(z) * sp.erf(x) - 1 / sp.cot(x),
    -(x + y) * (x - y) / -(z - x),
    -x,
    sp.Integer(-2),
    sp.Mod(-z, y) + 3 * sp.Mod(z, -x) + 9 * sp.Mod(z, y),
]


def random_formulas(seed):
    rng, pool = random.Random(seed), [x, y, z, sp.Rational(-3, 7), sp.Integer(2)]
    for _ in range(25):
        a, b, c = rng.choices(pool, k=3)
        inverse = (1 + a**2) ** sp.Rational(rng.randint(-4, -1), 2)
        pool.append(rng.choice([a + b - c, a * b, a * b - a * c, sp.sin(a) * b, inverse * c]))
    return pool[-8:]


def values(exprs):
    return [float(expr.xreplace({k: sp.Float(v, 30) for k, v in POINT.items()})) for expr in exprs]


def run(folder, kernel, body, count, *flags, compiler="gcc", prelude=""):
    text = f"""#include <math.h>\n#include <stdio.h>\n{prelude}\n{kernel}
int main(void) {{
    double out[{count}] = {{0}};
    {body}
    for (int k = 0; k < {count}; k++) printf("%.17g ", out[k]);
    return 0;
}}\n"""
    return [*map(float, output(folder, text, *flags, compiler=compiler).split())]


@pytest.mark.parametrize("printer", [PRINTER, sp.printing.c.C99CodePrinter({"math_macros": {}})])
def test_a_kernel_computes_its_formulas(printer, tmp_path):
    exprs = FORMULAS + [expr for seed in range(12) for expr in random_formulas(seed)]
    if printer is not PRINTER:
        # SymPy's own printer overflows on large integers, and takes `Mod` for `fmod`.
        del exprs[9], exprs[2]
    shape = {"out": ("double", [len(exprs)])}
    kernel = asp.make_function([sp.Matrix(exprs)], printer, "f", ABI, ["out"], shape)
    prelude = "#define KOKKOS_INLINE_FUNCTION"
    found = run(tmp_path, kernel, "f(0.7, 1.3, 2.1, &out);", len(exprs), prelude=prelude)
    assert_allclose(found, values(exprs), rtol=1e-11, atol=1e-13)


def test_plain_assignments_compute_their_formulas(tmp_path):
    exprs = [*FORMULAS, y / x**-2, 2 ** (1 / x**2), sp.Pow(x**-2, -1, evaluate=False)]
    lines = asp.emit_matrix_assignments(sp.Matrix(exprs), PRINTER, "out")
    found = run(tmp_path, "", "double x = 0.7, y = 1.3, z = 2.1;" + "".join(lines), len(exprs))
    assert_allclose(found, values(exprs), rtol=1e-12)


@pytest.mark.parametrize("seed", [None, *range(6)])
def test_lambdify_computes_its_formulas(seed):
    exprs = FORMULAS if seed is None else random_formulas(seed)
    func = asp.lambdify([x, y, z], exprs)
    assert_allclose(func(*POINT.values()), values(exprs), rtol=1e-11, atol=1e-13)
    batch = np.array(func(np.full((300, 1), 0.7), np.full(2, 1.3), 2.1))
    assert_allclose(batch[:, -1, -1], values(exprs), rtol=1e-11, atol=1e-13)


def test_a_sympy_model_is_open_to_transforms_and_solvers():
    model = sp.Matrix([x**2 + y**2 - z, x - y**3])
    func = asp.lambdify([[x, y], z], model)
    slope = ab.jac(lambda v: func(v, 2.1)[:, 0])(np.array([0.7, 1.3]))
    assert_allclose(slope.ravel(), values(model.jacobian([x, y])))
    assert_allclose(ab.root(func, np.array([2.0, 2.0]), args=(2,)), [1, 1])


def test_lambdify_takes_matrices_and_stand_ins():
    t, m = sp.Symbol("t"), sp.MatrixSymbol("m", 2, 2)
    q = sp.Function("q")(t)
    func = asp.lambdify([m, q, q.diff(t), y], {"a": m * m, "b": (q.diff(t) / q, sp.floor(q / y))})
    found = func([[1, 2], [3, 4]], 49, 98, 49)
    assert_allclose(found["a"], [[7, 10], [15, 22]])
    assert found["b"] == (2, 1)


@pytest.mark.parametrize(
    ("expr", "words"),
    [(sp.besselj(0, x), "besselj"), (x + y, "symbol y"), (sp.I * x, "evaluate I")],
)
def test_lambdify_names_what_it_cannot_evaluate(expr, words):
    with pytest.raises(ab.TraceError, match=words):
        asp.lambdify(x, expr)


def test_shared_parts_are_visited_once():
    expr, expected = x, 0.7
    for _ in range(2000):
        square = sp.Mul(expr, expr, sp.Rational(-1, 2), evaluate=False)
        expr, expected = sp.Add(square, expr, y, evaluate=False), expected - expected**2 / 2 + 0.3
    assert_allclose(asp.lambdify([x, y], expr)(0.7, 0.3), expected)
    kernel = asp.make_function([expr], PRINTER, "f", ABI, ["a"], {"a": ("double", None)})
    assert kernel.count("\n") < 2020


def test_common_factors_and_reciprocals_are_computed_once():
    exprs = [x * z / y + x * sp.sin(z) / y, z / y**2]
    kernel = asp.make_function([exprs], PRINTER, "f", ABI, ["a"], {"a": ("double", [2])})
    body = kernel.partition("{")[2].replace("(*a)", "")
    assert (body.count("/"), body.count("*")) == (1, 4)


def test_the_signature_follows_the_abi():
    g, n, c = sp.symbols("g[1] N c")
    kernel = asp.make_function(
        [g * n * c, sp.Matrix([[y, 0, 0], [0, 0, 1]])],
        asp.MyPrinter(),
        "f",
        {"x0": ("double", [2]), "y": ("double", None), "z": ("double", None)}
        | {"g": ("const double", [3]), "c": ("double", None)},
        ["s", "m"],
        {"m": ("double", [2, 3]), "unused": ("double", None), "s": ("double", None)},
        "extended",
        ["x0"],
        template_args=[("int", "N"), ("bool", "B")],
        global_constants=["c"],
    )
    assert kernel.startswith(
        "template< int N, bool B >\nstatic void KOKKOS_INLINE_FUNCTION\nf(\n\tconst double x0[2],\n"
        "\tdouble y,\n\tconst double g[3],\n\tdouble (*m)[2][3],\n\tdouble * __restrict__ s\n)"
    )
    assert "(*m)[1][2] = 1;" in kernel


def test_the_declared_shape_decides_the_packing():
    def stores(matrix, shape, **options):
        kernel = asp.make_function(
            [matrix], PRINTER, "f", ABI, ["m"], {"m": ("double", shape)}, **options
        )
        return sorted(re.findall(r"\(\*m\).* [+]?= .*;", kernel))

    symmetric = sp.Matrix([[x, y], [y, z]])
    assert stores(symmetric, [3]) == ["(*m)[0] = x;", "(*m)[1] = y;", "(*m)[2] = z;"]
    assert len(stores(symmetric, [4])) == 4
    assert "(*m)[0][1] = (*m)[1][0] = y;" in stores(symmetric, [2, 2], layout="extended")
    assert "(*m)[1][0] += y;" in stores(symmetric, [2, 2], layout="extended", add_to_output=True)
    for matrix, shape in (sp.Matrix([[x, y], [z, z]]), [3]), (symmetric, [5]), (symmetric, None):
        with pytest.raises(ValueError, match="the output m"):
            stores(matrix, shape)


@pytest.mark.parametrize(
    ("exprs", "outputs", "words"),
    [
        ([x, y], ["a"], "as many"),
        ([x], ["b"], "outputs_ABI"),
        ([sp.Symbol("w[0]")], ["a"], "w must"),
    ],
)
def test_a_mistake_in_the_names_is_refused(exprs, outputs, words):
    with pytest.raises(ValueError, match=words):
        asp.make_function(exprs, PRINTER, "f", ABI, outputs, {"a": ("double", None)})


def test_integers_outputs_and_taken_names_keep_their_meaning(tmp_path):
    i, j, a, b, taken = sp.symbols("i j out[0] out[1] x0[0]")
    exprs = [
        b + i / j,
        a * sp.sin(taken) + sp.Function("pick")(i + 1) * (i + 1) + sp.sin(taken) ** 2,
    ]
    abi = {"i": ("int", None), "j": ("int", None), "x0": ("double", [1])}
    kernel = asp.make_function([exprs], PRINTER, "f", abi, ["out"], {"out": ("double", [2])})
    prelude = "static const double table[3] = {5, 6, 7};\n#define pick(k) table[k]"
    body = "const double t[1] = {1}; out[0] = 3; out[1] = 4; f(1, 2, t, &out);"
    expected = [4.5, 3 * np.sin(1) + 14 + np.sin(1) ** 2]
    assert_allclose(run(tmp_path, kernel, body, 2, prelude=prelude), expected)


def test_a_subclass_prints_and_ignored_symbols_stay_out_of_temporaries():
    class Fast(asp.MyPrinter):
        def _print_sin(self, expr):
            return f"fast_sin({self._print(expr.args[0])})"

    exprs = [sp.sin(x + y) * sp.cos(z), sp.sin(x + y) + sp.cos(z)]
    kernel = asp.make_function(
        [exprs], Fast(), "f", ABI, ["a"], {"a": ("double", [2])}, cse_ignore=[x]
    )
    assert re.findall("const double .*", kernel) == ["const double x0 = cos(z);"]
    assert kernel.count("fast_sin(") == 2


def test_powers_and_placeholders_follow_the_conventions():
    assert [PRINTER.doprint(x**k) for k in (3, -2)] == ["((x)*(x)*(x))", "1/((x)*(x))"]
    assert "pow" not in PRINTER.doprint(x ** sp.Rational(-3, 2))
    m, v = sp.zeros(3, 3), sp.zeros(3, 1)
    found = [
        asp.der_symm_tens(m, "K")[1][2, 1],
        asp.der_vec(v, "v")[2][1],
        asp.derivative_matrix(m, "K", "dy")[2, 0],
        asp.derivative_vector(v, "v", "dy")[1],
    ]
    assert found == [*map(sp.Symbol, ["dK_dx[10]", "dv_dx[7]", "K_dy[2][0]", "v_dy[1]"])]


@pytest.mark.skipif(not (TRILINOS / "Kokkos_Core.hpp").exists(), reason="Kokkos is missing")
def test_a_kernel_runs_under_kokkos(tmp_path):
    shape = {"out": ("double", [len(FORMULAS)])}
    kernel = asp.make_function([FORMULAS], asp.MyPrinter(), "f", ABI, ["out"], shape)
    body = f"""Kokkos::ScopeGuard guard;
    Kokkos::View<double*> all("all", {len(FORMULAS)});
    Kokkos::parallel_for(all.size(), KOKKOS_LAMBDA(int k) {{
        double own[{len(FORMULAS)}];
        f(0.7, 1.3, 2.1, &own);
        all(k) = own[k];
    }});
    Kokkos::fence();
    for (size_t k = 0; k < all.size(); k++) out[k] = all(k);"""
    flags = "-std=c++17", "-isystem", TRILINOS, "-ltrilinos_kokkoscore"
    prelude = "#include <Kokkos_Core.hpp>"
    found = run(tmp_path, kernel, body, len(FORMULAS), *flags, compiler="g++", prelude=prelude)
    assert_allclose(found, values(FORMULAS), rtol=1e-12)


def test_integer_inputs_count_as_real_numbers(tmp_path):
    n, u, k, b = *sp.symbols("n u a[k]"), sp.MatrixSymbol("b", 2, 3)
    abi = {"n": ("int", None), "u": ("unsigned", None), "k": ("int", None)}
    abi |= {"a": ("double", [2]), "b": ("double", [2, 3])}
    exprs, shape = [n**3, u - n, -u * k, u / n, b[1, 1]], {"out": ("double", [5])}
    kernel = asp.make_function([exprs], PRINTER, "f", abi, ["out"], shape, cse_ignore=[n])
    body = "const double a[2] = {1, 5}, b[2][3] = {{0}, {6, 7}}; f(2000, 2, 1, a, b, &out);"
    assert run(tmp_path, kernel, body, 5) == [8e9, -1998, -10, 0.001, 7]


@pytest.mark.parametrize("expr", [sp.Symbol("a[3]"), sp.I * x, sp.Sum(x**y, (y, 0, 3))])
def test_what_c_cannot_compute_is_refused(expr):
    with pytest.raises(ValueError, match="outside the shape|real arithmetic"):
        asp.make_function([expr], PRINTER, "f", ABI | {"a": ("double", [3])}, ["z"], ABI)


@pytest.mark.parametrize("n", [3, 500])
def test_an_indexed_base_is_an_array_to_sum_over(n):
    u, k = sp.IndexedBase("u"), sp.Idx("k")
    energy = asp.lambdify([u, x], x * sp.Sum((u[k + 1] - u[k]) ** 2, (k, 0, n - 2)))
    points = np.arange(n) ** 2.0
    expected = ab.grad(lambda u: 2 * np.sum(np.diff(u) ** 2))(points)
    assert_allclose(ab.grad(energy)(points, 2.0), expected)
    assert_allclose(energy(points, np.ones(2)), [np.sum(np.diff(points) ** 2)] * 2)
    with pytest.raises(IndexError):
        energy(points[:-1], 1.0)


def test_sums_and_products_have_sympys_values():
    i, j = sp.symbols("i j", integer=True)
    exprs = [
        sp.Sum(x**j / (i + 1), (j, 0, i), (i, 0, 20)),
        sp.Product(1 + x / i, (i, 1, 30)),
        sp.Sum(i * y, (i, 5, 2)),
        x + sp.Sum(x * y, (x, 1, 3)),
    ]
    assert_allclose(asp.lambdify([x, y], exprs)(0.7, 1.3), values([e.doit() for e in exprs]))
    with pytest.raises(ab.TraceError, match="constant, whole limits"):
        asp.lambdify([x, j], sp.Sum(x**i, (i, 0, j)))(1.0, 3)


def test_a_body_is_a_kernel_without_its_signature():
    formulas = {"s": sp.sin(x * y) ** 2, "m": sp.Matrix([[x, sp.sin(x * y)], [sp.sin(x * y), z]])}
    outputs = {"s": ("double", None), "m": ("double", [3])}
    kernel = asp.make_function(formulas.values(), PRINTER, "f", ABI, formulas.keys(), outputs)
    assert kernel.endswith(f"{{\n{asp.make_body(formulas.values(), PRINTER, formulas)}\n}}\n")


def twin(exprs, abi, outputs, scope=(), **options):
    scope, shapes = {"np": np, **dict(scope)}, dict.fromkeys(outputs[::-1], ("double", None))
    exec(
        asp.make_function_py(exprs, asp.MyPyPrinter(), "f", abi, outputs, shapes, **options), scope
    )
    return scope["f"]


def test_a_twin_in_python_computes_its_formulas():
    exprs = FORMULAS + [expr for seed in range(6) for expr in random_formulas(seed)]
    assert_allclose(
        twin([exprs], ABI, ["a"])(*POINT.values()), values(exprs), rtol=1e-11, atol=1e-13
    )


def test_a_twin_follows_the_conventions():
    v, (rate, c) = sp.Matrix(sp.symbols("v[0] v[1]")), sp.symbols("lambda c")
    abi = {"v": ("double", [2]), "lambda": ("double", None), "c": ("double", None)}
    exprs = [sp.Piecewise((c / rate + sp.sin(1 / rate), rate > 0), (c, True)), c * v * v.T]
    options = {"scope": {"c": 2.0}, "global_constants": ["c"]}
    s, m = twin(exprs, abi, ["s", "m"], **options)([1.0, 3.0], lambda_=0.0)
    assert (s, m.tolist()) == (2, [2, 6, 6, 18])
    m = twin(exprs[1:], abi, ["m"], layout="extended", **options)([1.0, 3.0])
    assert m.tolist() == [[2, 6], [6, 18]]
