"""What cannot be traced raises an error that names the user's line and the way out."""

import itertools
import time
import types

import arbelos as ab
import numpy as np
import pytest
from oracle import SIZES, assert_as_numpy

TABLE = np.arange(3.0)
COUNT = itertools.count()


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(
    ("func", "line", "words"),
    [
        (lambda x: x[:: x.argmax()], "x[:: x.argmax()]", "`x`"),
        (lambda x: np.zeros(x.argmax(), like=x), "np.zeros(x.argmax()", "`x`"),
        (lambda x: np.tile(x[x > 0], 2), "x[x > 0]", "np.where"),
        (lambda x: x * time.time(), "time.time()", "another result at each call"),
        (lambda x: x * next(COUNT), "next(COUNT)", "`COUNT` is an iterator from outside"),
        (lambda x: np.linalg.qr(np.diag(1j * x)), "np.linalg.qr", "np.linalg.qr.*complex"),
        (lambda x: (x * 1j).astype(float), "x * 1j", "complex"),
        (lambda x: x.astype(np.float16), "np.float16", "float16"),
        (lambda x: x.tobytes(), "x.tobytes()", "tobytes"),
    ],
)
def test_a_refusal_names_the_line_and_the_way_out(func, line, words, n):
    with pytest.raises(ab.TraceError, match=f"(?s){words}") as caught:
        ab.compile(func).lower(np.ones(n))
    (located,) = [each for each in str(caught.value).splitlines() if "test_refusals.py:" in each]
    assert line in located


def test_a_traced_value_is_refused_after_its_trace():
    kept = []

    def leak(x):
        kept.append(x)

    # The package's own functions are not rewritten, so this one sees the traced value itself.
    ab.compile(types.FunctionType(leak.__code__, vars(ab), closure=leak.__closure__))(1.0)
    with pytest.raises(ab.TraceError, match=r"(?s)after its trace has ended.*kept\[0\] \+ 1"):
        kept[0] + 1


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("index", [lambda n: n, lambda n: -n - 1, lambda n: 2**62])
def test_a_traced_index_out_of_range_is_an_index_error(index, n):
    def write(x, i):
        x[i] = 0
        return x

    for func in (lambda x, i: x[i], write, ab.grad(lambda x, i: x[i] ** 2)):
        with pytest.raises(IndexError):
            ab.compile(func)(np.ones(n), index(n))
        with pytest.raises(IndexError):
            ab.vmap(func, (None, 0))(np.ones(n), np.array([0] * 50 + [index(n)] + [-n] * 50))


@pytest.mark.parametrize("n", [2, 40])
@pytest.mark.parametrize(
    "func", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a)]
)
def test_a_singular_matrix_is_numpys_error(func, n):
    with pytest.raises(np.linalg.LinAlgError):
        ab.compile(func)(np.ones((n, n)))


@pytest.mark.parametrize(
    "func",
    [
        lambda x: np.array([x[0], 1.0]),
        lambda x: np.array([[x[0], 0], [1, x[1]]]) @ x[:2],
        lambda x: x[:2] * np.array([x[1], x[2]]),
        lambda x: np.sin(np.array([x[0], x[1]])),
        lambda x: np.concatenate([x, np.array([x[0], 2.0])]),
    ],
)
def test_an_object_array_is_a_result_and_an_operand(func):
    assert_as_numpy(func, np.arange(3.0))


def test_arithmetic_on_a_list_argument_says_to_pass_an_array():
    with pytest.raises(TypeError, match="Pass an np.array"):
        ab.compile(lambda x: x**2)([1.0, 2.0])


def test_a_factorisation_that_fails_names_its_own_line():
    ab.compile(lambda a: np.linalg.cholesky(a))(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError, match="cholesky.second"):
        ab.compile(lambda second: np.linalg.cholesky(second))(-np.eye(2))
