"""Corners of the language and of its library: absent things, extreme numbers and errors."""

import bisect
import functools
import math
import statistics

import numpy as np
import pytest
from oracle import assert_means
from scipy import linalg

A = np.array([3.0, 1, 4, 1.5, -5])
CASES = []


def case(*args):
    def add(f):
        CASES.append((f, args))
        return f

    return add


@case(A)
def slice_filtered(a):
    return [v for v in a if v > 2][1:]


@case(A)
def slice_appended(a):
    kept = []
    for v in a:
        if v > 2:
            kept.append(v)
    return sum(kept[-2:])


@case(A)
def mean_filtered(a):
    return statistics.mean(v for v in a if v > 2)


@case(A)
def fmean_filter(a):
    return statistics.fmean(filter(lambda v: v > 2, a))


class WithDefault:
    z = 5.0


class Empty:
    pass


class Cached:
    def __init__(self, v):
        self.v = v

    @functools.cached_property
    def w(self):
        return self.v * 2


@case(0.0)
def class_default(x):
    o = WithDefault()
    if x > 1:
        o.z = 1.0
    return o.z


@case(0.0)
def class_default_used(x):
    o = WithDefault()
    if x > 1:
        o.z = 1.0
    return o.z * 2


@case(0.5)
def cached_property(x):
    c = Cached(x)
    return (c.w if x > 1 else 0.0) + c.w


@case(0.0)
def vars_of(x):
    o = Empty()
    if x > 1:
        o.z = 1.0
    return len(vars(o))


@case(2.0)
def deleted(x):
    z = x
    if x > 1:
        del z
    return z


@case(2.0)
def generator_return(x):
    def g():
        if x > 1:
            return 1.0
        yield 0.0
        return 2.0

    def h():
        r = yield from g()
        yield r

    return list(h())


@case(2.0)
def single_dispatch(x):
    @functools.singledispatch
    def h(v):
        return 0

    h.register(float, lambda v: 1)
    return h(x)


@case(np.zeros(1), 0.0)
def write_before_solve(a, x):
    a[0] = 9
    return linalg.solve(np.diag([x, 1.0]), np.ones(2))


@case(np.zeros(1), -1.0)
def write_before_cholesky(a, x):
    a[0] = 9
    return linalg.cholesky(np.diag([x, 1.0]))


@case(np.zeros(1), -1)
def write_before_int_power(a, n):
    a[0] = 9
    return np.array([1, 2]) ** n


@case(0.0)
def polymul(x):
    return np.polymul([x, 1], [-1, 2])


@case(1e200)
def dist(x):
    return math.dist([x], [0.0]), math.dist([1 / x], [0.0])


@case(2.0, math.inf)
def remainder(x, y):
    return math.remainder(x, y)


@case(1.5)
def exact_mean(x):
    return statistics.fmean([x, 1e16, -1e16])


@case(np.array([3, 2]))
def int_mean(a):
    return statistics.mean(a)


@case(-1)
def shift(n):
    return 1 << n, 8 >> n


@case(A * 0)
def average(w):
    return np.average(A, weights=w)


@case(A * np.nan)
def nanargmax(a):
    return np.nanargmax(a)


@case(math.nan)
def nan_to_int(x):
    b = np.arange(2)
    b[0] = x
    return b


@case(200)
def int8(n):
    return np.array([n], dtype=np.int8)


@case(0.0)
def geomspace(x):
    return np.geomspace(x, 1, 3)


@case(math.nan)
def arange(x):
    return np.arange(x, 4, 0.7)


@case(1500)
def ldexp(n):
    return math.ldexp(2.0, n)


@case(1e308)
def fsum(x):
    return math.fsum([x, 1e308, -1e308])


@case(-1.0)
def isclose(t):
    return math.isclose(1.0, 1.0, rel_tol=t)


@case(3.0, -1)
def bisect_lo(x, n):
    return bisect.bisect([1, 2, 3, 4], x, n)


@case(1.0)
def dict_delete(x):
    d = {1: x, 2: 2.0}
    for k in d:
        if d[k] < 0:
            del d[k]
            break
    return d


class Tick:
    def __init__(self, v):
        self.v = v

    def __iter__(self):
        return self

    def __next__(self):
        if self.v > 3:
            raise StopIteration
        self.v += 1
        return self.v


@case(5)
def next_default(n):
    return next(Tick(n), -1)


@case(1.0)
def int_base(x):
    return int("11", base=2) + x


@case(1.0)
def fmean_weights(x):
    return statistics.fmean([x, 2.0], weights=[1, 2])


@case(1.0)
def stdev_xbar(x):
    return statistics.stdev([x, 2.0], xbar=0.0)


@case(1.0)
def pvariance_mu(x):
    return statistics.pvariance([x, 2.0], mu=0.0)


@case(1.0)
def bisect_keywords(x):
    return bisect.bisect(a=[1, 2], x=x)


@case(1.0)
def stdev_one(x):
    return statistics.stdev([x])


@case(1.5)
def round_309(x):
    return round(x, 309)


@case(2)
def an_iterator_with_a_traced_end(n):
    return sum(Tick(n))


@case(0.0)
def a_default_for_a_doubtful_attribute(x):
    o = Empty()
    if x > 1:
        o.z = 1.0
    return getattr(o, "z", 7.0), hasattr(o, "z")


@case(3)
def modular_power(n):
    return pow(n + 1000, n, 7)


@pytest.mark.parametrize(("func", "args"), CASES, ids=[func.__name__ for func, _ in CASES])
def test_it_gives_pythons_result_or_exception(func, args):
    assert_means(func, args, tuple(each * 0 + 2 for each in args), args)
