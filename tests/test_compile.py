"""`compile`: what is traced again, how arguments arrive, and what comes back."""

import copy
import dataclasses
import enum
import functools
import gc
import inspect
import weakref

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES, assert_as_numpy, assert_same, counted


def test_each_structure_shape_and_dtype_is_traced_once():
    x = np.ones(2)
    kinds = [
        *(1.0, 1, True, np.float64(1), np.float32(1), np.array(1.0), x, np.ones(3), x[None]),
        *(x[:, None], x.astype(int), x.astype(np.int32), (x,), [x], (x, x), ((x,), x), (x, (x,))),
        *({"a": x}, {"b": x}, {"a": x, "b": x}, None, (), [], {}, (None, x), (x, None)),
    ]
    identity, traces = counted(lambda tree: tree)
    for tree in ab.tree.map(copy.copy, kinds + kinds):
        assert_same(identity(tree), tree)
    assert len(traces) == len(kinds)


def test_a_dict_keeps_its_order():
    func = ab.compile(lambda d: (np.stack([*d.values()]), d))
    for given in ({"a": 1.0, "b": 2.0}, {"b": 2.0, "a": 1.0}):
        stacked, same = func(given)
        assert (stacked.tolist(), [*same.items()]) == ([*given.values()], [*given.items()])


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    product = ab.compile(lambda x, k: x * k)
    for x in (np.ones(2, np.float32), np.ones(2, np.int8)):
        for k in (2, 2.0, True, np.float64(2), np.int64(2), np.array(2.0)):
            assert_same(product(x, k), x * k)


class Mode(enum.IntEnum):
    FAST = 1


@dataclasses.dataclass
class Settings:
    gain: float


DISTINCT_STATICS = [
    *(0, 0.0, -0.0, False, 1, 1.0, True, Mode.FAST, np.float32(1), np.float64(1), np.int64(1)),
    *(np.nan, None, "1", b"1", 2**70, 1j, np.sin, np.cos, slice(1), slice(1.0), {1}, {1.0}),
    *((1,), (1.0,), (True,), [1], [1.0], (0.0,), (-0.0,), ((1,), 2), (1, (2,)), ((1, 2),)),
    *({"k": 1}, {"k": 1.0}, Settings(0.0), Settings(-0.0), ((((((0.0,),),),),),)),
    ((((((-0.0,),),),),),),
    *(np.zeros(2), -np.zeros(2), np.zeros(2, int), np.zeros((1, 2)), np.eye(2)[::-1], np.eye(2)),
]


@pytest.mark.filterwarnings("ignore::arbelos.RetraceWarning")
def test_statics_are_told_apart_by_type_sign_of_zero_and_contents():
    func, traces = counted(lambda x, static: x, static_argnames="static")
    for static in DISTINCT_STATICS + copy.deepcopy(DISTINCT_STATICS):
        func(1.0, static)
    assert len(traces) == len(DISTINCT_STATICS)


def test_a_static_that_is_changed_in_place_is_seen_to_change():
    func = ab.compile(lambda x, table, s: x * table[2500] * s.gain, static_argnums=(1, 2))
    table, settings = np.ones(5000), Settings(2.0)
    assert func(1.0, table, settings) == 2
    table[2500] = 3
    assert func(1.0, table, settings) == 6
    settings.gain = 5.0
    assert func(1.0, table, settings) == 15


def test_statics_may_change_the_number_of_results():
    powers = ab.compile(lambda x, n: tuple(x**k for k in range(n)), static_argnames=["n"])
    for n in (3, 0, 1):
        assert_same(powers(2.0, n=n), (1.0, 2.0, 4.0)[:n])


def test_keywords_and_positions_share_a_trace():
    func, traces = counted(lambda x, y, n: (x - y) * n, static_argnums=-1)
    assert func(5.0, 2.0, 2) == func(5.0, n=2, y=2.0) == func(n=2, y=2.0, x=5.0) == 6
    assert len(traces) == 1


def everything(a, /, b, c=3.0, *rest, d, e=5.0, **others):
    return a, b, c, rest, d, e, others


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((1.0, 2.0), {"d": 4.0}),
        ((1.0,), {"e": 6.0, "d": 4.0, "b": 2.0}),
        ((1.0, 2.0, 7.0, 8, [9.0]), {"d": 4.0, "z": 1, "a": 2.5, "self": 3.5}),
    ],
)
def test_arguments_bind_as_in_python(args, kwargs):
    assert ab.compile(everything)(*args, **kwargs) == everything(*args, **kwargs)


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((1, 2), {}), ((1,), {"x": 1})])
def test_a_wrong_call_is_pythons_type_error(args, kwargs):
    with pytest.raises(TypeError, match="argument"):
        ab.compile(lambda x: x)(*args, **kwargs)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"static_argnames": "y"}, ValueError, "'y'"),
        ({"static_argnums": 1}, ValueError, "static_argnums has 1"),
        ({"device": "tpu"}, ab.DeviceError, "'tpu'"),
        ({"fast": True}, TypeError, "fast"),
    ],
)
def test_a_wrong_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        ab.compile(lambda x: x, **options)


def test_a_function_keeps_its_name_signature_and_docstring():
    @ab.compile(return_names=["y"], kind="SX", jit=True, buffered=True)
    def model(x, gain=2.0):
        """Amplifies."""
        return gain * x

    assert (model.name, model.arg_names, model.return_names) == ("model", ["x", "gain"], ["y"])
    assert (model.__doc__, str(inspect.signature(model))) == ("Amplifies.", "(x, gain=2.0)")
    for transform in (ab.compile, ab.grad, ab.value_and_grad, ab.jac, ab.hess, ab.vmap):
        made = transform(model, name="other")
        assert (made.name, made.arg_names) == ("other", ["x", "gain"])


def test_any_callable_compiles():
    class Twice:
        def __call__(self, x):
            return 2 * x

    for func in (Twice(), functools.partial(np.multiply, 2), np.sin, np.sum, ab.compile(np.cos)):
        assert_same(ab.compile(func)(np.arange(3.0)), func(np.arange(3.0)))


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @ab.compile(static_argnames="power")
    def energy(self, x, power=2):
        return self.stiffness * x**power

    @classmethod
    @ab.compile
    def unit(cls, x):
        return x + len(cls.__name__)

    @staticmethod
    @ab.compile
    def half(x):
        return x / 2


def test_the_self_of_a_plain_class_is_read_at_each_call():
    # Each spring is freed before the next is made, which then tends to have its address.
    assert [Spring(k).energy(2.0) for k in range(20)] == [4 * k for k in range(20)]
    spring = Spring(3.0)
    assert spring.energy(2.0, power=3) == Spring.energy(spring, 2.0, 3) == 24
    assert ab.grad(spring.energy)(2.0, 3) == 36
    assert_array_equal(ab.vmap(spring.energy)(np.arange(3.0)), [0, 3, 12])
    assert (Spring.unit(1.0), spring.half(1.0), spring.energy.lower(1.0)(2.0)) == (7, 0.5, 12)


def test_a_transform_may_decorate_a_method():
    class Well:
        depth = 3.0
        force = functools.partial(ab.grad, argnums=1)(lambda self, x: self.depth * x**2)

    assert Well().force(2.0) == 12


def test_the_self_of_a_struct_is_traced():
    @ab.struct
    class Damper:
        rate: float
        force, traces = counted(lambda self, v: -self.rate * v)

    assert [Damper(rate).force(2.0) for rate in (1.0, 3.0)] == [-2, -6]
    assert len(Damper.traces) == 1
    assert ab.grad(lambda damper: damper.force(2.0))(Damper(1.0)).rate == -2


def test_the_cache_keeps_neither_instances_nor_functions_alive():
    spring, func = Spring(1.0), ab.compile(lambda x: x)
    spring.energy(1.0), func(1.0)
    references = weakref.ref(spring), weakref.ref(func)
    del spring, func
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.filterwarnings("ignore::arbelos.RetraceWarning")
def test_old_traces_are_dropped_and_made_again():
    func, traces = counted(lambda x, k: x + k, static_argnums=1)
    assert [func(1, k) for k in [*range(600), 0]] == [*range(1, 601), 1]
    assert len(traces) == 601


@pytest.mark.parametrize("n", SIZES)
def test_a_nested_function_is_traced_once(n):
    inner, traces = counted(lambda x: np.sin(x) + x.sum())
    x = np.linspace(0, 0.01, n)

    def outer(x):
        return inner(inner(x)) * inner(np.ones(n))

    found = ab.compile(outer)(x)
    assert len(traces) == 1
    assert_same(found, outer(x))


@pytest.mark.parametrize("n", SIZES)
def test_a_nested_function_may_close_over_traced_values(n):
    def outer(x, y):
        scaled = ab.compile(lambda z: z * x)
        first = scaled(y)
        x[0] = 10.0
        return first, scaled(y), scaled(2.0), ab.compile(lambda: ab.compile(lambda: x + y)())()

    x, y = np.arange(n) + 1.0, np.full(n, 3.0)
    changed = np.r_[10.0, x[1:]]
    assert_same(ab.compile(outer)(x.copy(), y), (x * y, changed * y, 2 * changed, changed + y))


def test_recursion_on_a_static_ends():
    @ab.compile(static_argnums=1)
    def power(x, n):
        return x * power(x, n - 1) if n else 1.0

    assert (power(2.0, 10), ab.grad(power)(2.0, 10)) == (1024, 5120)


@pytest.mark.parametrize("n", SIZES)
def test_results_share_memory_as_they_do_in_python(n):
    table = np.ones(n)

    def func(x):
        y = x + 1
        return x, x[::-1], y, y, table, np.zeros_like(x)

    def left_by(func):
        first = func(np.arange(float(n)))
        func(-np.ones(n))
        for k, result in enumerate(first):
            result[:] = k
        return [result.max() for result in first]

    assert left_by(ab.compile(func)) == left_by(func) == [1, 1, 3, 3, 4, 5]


@pytest.mark.parametrize("n", SIZES)
def test_assigning_into_an_argument_reaches_the_caller(n):
    @ab.compile
    def clear(x):
        x[0] = 0.0
        x *= 2
        return x

    want = np.r_[0.0, np.full(n - 1, 2.0)]
    assert clear(x := np.ones(n)) is x
    assert_same(x, want)
    assert_same(ab.compile(lambda x: (clear(x), x))(x := np.ones(n)), (want, want))
    assert_same(x, want)


@pytest.mark.parametrize("n", SIZES)
def test_a_captured_array_is_read_when_it_is_used(n):
    def func(x):
        weights = np.ones(n)
        first = x * weights
        weights[0] = 5
        return first + x * weights

    assert_as_numpy(func, np.ones(n))


def test_a_failed_trace_leaves_no_mark():
    func = ab.compile(lambda x, k: x * (1 // k), static_argnums=1)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            func(1.0, 0)
    assert func(2.0, 1) == 2
    assert type(ab.array([1.0])) is np.ndarray


def test_symbols_print_as_formulas():
    x, v = ab.sym("x"), ab.sym("v", 2)
    assert str(np.sin(x) + 1) == "(sin(x) + 1.0)"
    assert str(v[::-1]) == "[v_1, v_0]"
    assert str(ab.compile(lambda x: np.cos(x))(x)) == str(ab.grad(np.sin)(x)) == "cos(x)"
    like = ab.sym_like(np.zeros((300, 2), np.float32), "m")
    assert (like.shape, like.dtype) == ((300, 2), np.float32)
    assert "float32" in repr(like + 1)


def test_arrays_made_by_hand_take_traced_values():
    def func(x):
        made = [ab.zeros(2), ab.ones(2), ab.eye(2)[1], ab.array([3.0, 4.0])]
        made += [ab.zeros_like(np.ones(2)), ab.ones_like([0.0, 0.0])]
        for each in made:
            each[0] = x
        return np.stack(made)

    assert_same(ab.compile(func)(7.0), np.c_[np.full(6, 7.0), [0, 1, 1, 4, 0, 1]])


def test_a_lowered_function_shows_its_ir_and_runs():
    func = ab.compile(lambda x, y, n: np.sin(x) * y + n, static_argnames="n")
    x = np.array([1.0, 2.0])
    for lowered in (func.lower(x, x, 1), func.lower(ab.sym("x", 2), ab.sym("y", 2), n=1)):
        assert (lowered.op_count, "sin" in str(lowered)) == (6, True)
        assert_allclose(lowered(x, 2 * x, 1), np.sin(x) * 2 * x + 1)
        for args in ((x[:1], x, 1), (x, x.astype(int), 1), (x, x, 2), ([x], x, 1)):
            with pytest.raises(ab.ShapeDtypeError, match="lowered for other"):
                lowered(*args)


def test_the_program_of_a_loop_does_not_grow_with_its_length():
    def total(xs):
        return ab.scan(lambda c, x: (np.sin(c) * x, None), 1.0, xs)[0] + np.sum(np.exp(xs))

    for func in (ab.compile(total), ab.grad(total)):
        short, long = (func.lower(np.ones(n)).op_count for n in (10_000, 1_000_000))
        assert long <= 1.5 * short


def test_a_function_for_the_gpu_does_not_run_there_when_the_cpu_is_asked_for():
    with pytest.raises(ab.DeviceError, match="called from code that runs on the CPU"):
        ab.compile(ab.compile(np.sin, device="cuda"), device="cpu")(1.0)
