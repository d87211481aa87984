"""Containers, labels and strings whose contents come out of traced control flow."""

import collections
import contextlib
import copy
import heapq
import math
import operator

import arbelos as ab
import numpy as np
import pytest
from behaviour import assert_alike, outcome
from scipy import integrate, optimize

A = np.array([3.0, 1, 4, 1.5, -5])
CASES = []


def case(*inputs):
    def add(f):
        CASES.append((f, inputs))
        return f

    return add


class Box:
    def __init__(self, v):
        self.v = v


class Comparable(Box):
    def __eq__(self, o):
        return isinstance(o, Comparable) and self.v == o.v


@case(A)
def counter_labels(a):
    return collections.Counter("hi" if v > 2 else "lo" for v in a)["hi"]


@case(A)
def set_labels(a):
    return len({"hi" if v > 2 else "lo" for v in a})


@case(A)
def group_labels(a):
    d = {}
    for v in a:
        d.setdefault("hi" if v > 2 else "lo", []).append(v)
    return len(d)


@case(3.0)
def pop_best(x):
    d = {"a": x, "b": 2 * x}
    return d.pop(max(d, key=d.get), 0.0)


@case(3.0)
def update_label(x):
    d = {"a": 1.0, "b": 2.0}
    d.update({"a" if x > 2 else "b": 9.0})
    return d["a"]


@case(3.0)
def discard_label(x):
    s = {"a", "b"}
    s.discard("a" if x > 2 else "b")
    return len(s)


@case(3.0)
def dict_label(x):
    return {"a" if x > 2 else "b": 1}


@case(A)
def visited(a):
    kept = [Box(v) for v in a]
    seen = {min(kept, key=lambda o: o.v)}
    return sum(o.v for o in kept if o not in seen)


@case(2.4)
def text_get(x):
    return {"2.4": 1.0}.get(f"{x:.1f}", 0.0), f"{x:.1f}" in {"2.4"}


@case(np.array([1.1, 1.2]))
def text_bins(a):
    d = {}
    for v in a:
        k = f"{v:.0f}"
        d[k] = d.get(k, 0) + 1
    return len(d)


@case(np.array([3.0, 1.0, 2.0]))
def text_with_heap(a):
    h = [*a]
    heapq.heapify(h)
    while h and h[0] < 2:
        heapq.heappop(h)
    return f"bin{int(h[0])}" in {"bin2": 1}


@case(0.0, 3.0)
def counter_update(x):
    c = collections.Counter(a=1)
    if x > 2:
        c.update("a")
    return c["a"]


@case(A)
def userlist(a):
    kept = collections.UserList()
    for v in a:
        if v > 2:
            kept.append(v)
    return sum(kept)


@case(0.0)
def chainmap(x):  # UserDict too
    d = collections.ChainMap({"a": 1.0})
    if x > 2:
        d.update(a=2.0)
    return d["a"]


@case(0.0)
def byte_append(x):
    b = bytearray(2)
    if x > 2:
        b.append(1)
    return len(b)


@case(0.0)
def methodcaller(x):
    kept = []
    if x > 2:
        operator.methodcaller("append", 2.0)(kept)
    return kept


@case(3.0, 0.0)
def flags(x):
    s = set()
    if x > 2:
        s.add("hot")
    print(s)
    return s


@case(3.0, 0.0)
def dict_del(x):
    d = {"a": 1.0, "b": 2.0}
    if x > 2:
        del d["b"]
    return d


@case(Box(3.0))
def dict_stored(o):
    d = {"a": 1.0}
    if o.v > 2:
        d["b"] = 2.0
    o.v = [d]


@case(3.0)
def ordered(x):
    d = collections.OrderedDict(a=1.0, b=2.0)
    if x > 2:
        d.move_to_end("a")
    return d


@case(2.0)
def structured(x):
    b = np.zeros(2, [("u", "f8")])
    b["u"][0] = x
    return b["u"].sum()


@case(np.array([3.0, 1.0]))
def message(a):
    return "converged" in optimize.root(lambda t: t - a, [0.0, 0.0]).message


@case(1.5)
def lazy_generator(x):
    kept = []
    while x > 0:
        kept.append(x)
        x -= 1
    g = (v for v in kept)
    kept.append(9.0)
    return list(g)


@case(3.0)
def match_mapping(x):
    d = {"a": x, "b": 1.0} if x > 2 else {"b": x, "a": 2.0}
    match d:
        case {"b": q, **_rest}:
            return q
    return -1.0


@case(A)
def vars_best(a):
    return list(vars(min([Box(v) for v in a], key=lambda o: o.v)))


@case(3.0)
def array_eq_none(x):
    return (np.ones(2) * x if x > 2 else None) is None


@case(3.0)
def in_string(x):
    return (x if x > 2 else None) in "abc"


@case(3.0)
def callable_text(x):
    return callable(f"{x}")


@case(A)
def remove_best(a):  # index too
    kept = [Comparable(v) for v in a]
    kept.remove(min(kept, key=lambda o: o.v))
    return len(kept)


@case(3.0)
def counter_iadd(x):
    c = collections.Counter(a=1)
    if x > 2:
        c += collections.Counter(a=1)
    return c["a"]


@case(3.0)
def quad_optional(x):
    v = x if x > 2 else None
    return integrate.quad(lambda t: t if v is None else v, 0, 1)[0]


@contextlib.contextmanager
def guard():
    try:
        yield
    finally:
        print("end")


@case(2.4, 0.4, 3.7)
def context_error(x):
    q = {int(x): 1.0}
    if q[int(x)] < 0:
        return 0
    with guard():
        if x > 2:
            return math.log(2.5 - x)
    return 0


@case(0.0)
def none_axis(x):
    return np.sum(np.ones((2, 2)), axis=0 if x > 2 else None)


@case(3.0)
def set_attribute(x):
    o = Box(1.0)
    setattr(o, "v" if x > 2 else "w", 5.0)
    return o.v


@case(3.0)
def keyword(x):
    return Box(**{"v" if x > 2 else "w": 1.0})


@case(0.0)
def copy_partial(x):
    o = Box(1.0)
    if x > 2:
        o.q = 2.0
    return copy.copy(o), hasattr(copy.deepcopy(o), "q")


@case(0.0)
def percent(x):
    d = {"a": 1.0, "b": 2.0}
    if x > 2:
        del d["b"]
    return "{b}".format(**d)


@case(3.0)
def text_in(x):
    return f"{x}" in "a 3.0"


@case(3.0)
def dict_attr(x):
    o = Box(1.0)
    if x > 2:
        o.__dict__.update(v=2.0)
    return o.v


Pair = collections.namedtuple("Pair", "u w")


@case(0.0)
def has_len(x):
    return hasattr(Box(x) if x > 2 else Pair(x, 2.0), "__len__")


@case(A)
def del_masked(a):
    m = a[a > 2]
    del m[0]
    return m


def write_result(a):
    r = optimize.root(lambda t: t - a, [0.0, 0.0])
    r.x += 1
    return r.x


@case(2.4)
def write_solution(x):
    q = {int(x): 1.0}
    y = integrate.solve_ivp(lambda t, y: -x * y, (0, 1), [1.0]).y
    y[y < 0.5] = 0
    return y.sum() * q[int(x)]


def generator_finally(o):
    def g():
        try:
            yield 1.0
        finally:
            o.v += 1

    for _v in g():
        break
    return o.v


@pytest.mark.parametrize(("func", "inputs"), CASES, ids=[func.__name__ for func, _ in CASES])
def test_it_does_what_python_does(func, inputs):
    compiled = ab.compile(func)
    others = [3 - each for each in inputs if not isinstance(each, Box)]
    for x in [*inputs, *others, *inputs]:
        got, want = (outcome(f, [copy.deepcopy(x)], None) for f in (compiled, func))
        assert_alike(got, want)


@pytest.mark.parametrize(
    ("func", "x", "words"),
    [
        (write_result, A[:2], "library's result"),
        (generator_finally, Box(0.0), "unfinished"),
    ],
)
def test_the_rest_is_refused(func, x, words):
    with pytest.raises(ab.TraceError, match=words):
        ab.compile(func)(x)
