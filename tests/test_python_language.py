"""The breadth of the language and its library, each on an array, a float and an int."""

import collections
import dataclasses
import enum
import fractions
import functools
import heapq
import itertools
import math
import operator
import random
import statistics
import warnings

import arbelos as ab
import numpy as np
import pytest
from behaviour import assert_alike, outcome
from scipy import sparse
from scipy.sparse.linalg import spsolve

# ruff: noqa: B007, B905, UP031

CASES = []


def case(func):
    CASES.append(func)
    return func


@case
def starred_targets(x, a, n):
    h, *t = x
    *i, seq = x
    _p, *m, _q = [a, 2, 3]
    (_u, *v), _w = (1, a), 3
    for _k, *r in [(1, a, 2), (2, a)]:
        t.append(len(r))
    return h, t, i, seq, m, v, [z for _, *z in [(1, a)]]


@case
def order_of_assignments(x, a, n):
    x[0], x[1] = x[1], x[0]
    i = 0
    i, x[i] = 2, 5.0
    y = z = [a]
    y += [1]
    return x, z


@case
def else_of_loops(x, a, n):
    for i, v in enumerate(x, 1):
        if v > 1:
            break
    else:
        i = -1
    while a < 3:
        a += 1
        if a > 2.5:
            break
    else:
        a = 0
    return i, a


@case
def dicts(x, a, n):
    d = dict(zip("abc", x))
    d.setdefault("z", []).append(a)
    d |= {"q": n}
    e = {**d, "k": 1}
    del e["a"]
    p = e.pop("b", None)
    return max("abc", key=d.get), sorted(e), p, {k: v for k, v in zip("abc", x) if v > 0}


@case
def sets(x, a, n):
    s = {int(v) for v in x}
    s |= {n}
    s.discard(0)
    return sorted(s), n in s, len(s & {1, 2})


@case
def formats(x, a, n):
    return (
        "ab" * n,
        f"{a:>{n + 6}.{n}f}",
        "%5.2f|%d" % (a, n),
        ", ".join(f"{v:.1f}" for v in x),
        "pos" if a > 0 else "neg",
        len(str(n)),
    )


@case
def strings_read_back(x, a, n):
    s = "".join("1" if v > 0 else "0" for v in x)
    return int(s, 2), s.count("1"), bin(n), float(f"{a:.2f}"), s[::-1].find("1")


@case
def iterator_tools(x, a, n):
    return (
        [sum(p) for p in itertools.combinations(x, n)],
        list(itertools.islice(itertools.cycle(x), n * 3)),
        list(itertools.takewhile(lambda v: v > -1, x)),
        [b - a for a, b in itertools.pairwise(x)],
        list(itertools.product(range(n), repeat=2)),
        list(itertools.compress(x, x > 0)),
        list(itertools.dropwhile(lambda v: v > 0, x)),
        list(itertools.repeat(a, n)),
    )


@case
def functions_of_math(x, a, n):
    return (
        functools.reduce(lambda p, q: p if p > q else q, x, a),
        list(map(operator.itemgetter(1), sorted(enumerate(x), key=operator.itemgetter(1)))),
        math.prod(x),
        math.fsum(x),
        math.comb(n + 2, 2),
        math.factorial(n),
        math.gcd(n, 6),
        math.isqrt(n * 7),
        math.dist(x[:3], x[3:]),
        math.frexp(a),
        math.modf(a),
        math.ldexp(a, n),
    )


@case
def of_statistics(x, a, n):
    seq = x.tolist()
    return (
        statistics.mean(seq),
        statistics.median(seq),
        statistics.stdev(seq),
        statistics.mode([round(v) for v in seq]),
        statistics.quantiles(seq, n=n),
    )


@case
def lists(x, a, n):
    seq = list(x)
    seq.remove(max(seq))
    seq.insert(n, a)
    j = seq.index(min(seq))
    del seq[j]
    seq.reverse()
    seq[1:3] = [a]
    seq.sort(reverse=True)
    return seq, j, seq.count(a), seq[-n:], seq[::n], seq.pop(n - 2)


@case
def deques(x, a, n):
    d = collections.deque(x, n)
    d.rotate(n - 1)
    d.appendleft(a)
    while d and d[0] < 0:
        d.popleft()
    return list(d)


class Grade(enum.IntEnum):
    A = 2
    B = 3
    C = 4


@case
def enums(x, a, n):
    k = Grade(n)
    m = Grade.A if a > 0 else Grade.B
    return k.name, m.value + 1, m == k, m * 2, [10, 20, 30, 40][m]


Pair = collections.namedtuple("Pair", "u v")


@case
def named_tuples(x, a, n):
    p = Pair(*x[:2])._replace(v=a)
    q = max([p, Pair(a, 1)])
    return tuple(p), dict(p._asdict()), q.u


@dataclasses.dataclass(order=True)
class Event:
    t: float
    k: int = dataclasses.field(default=0, compare=False)


@case
def ordered_dataclasses(x, a, n):
    h = []
    for i, v in enumerate(x):
        heapq.heappush(h, Event(v, i))
    e = heapq.heappop(h)
    return (
        e.k,
        dataclasses.asdict(e),
        dataclasses.astuple(min(h)),
        e == Event(a),
        [z.k for z in sorted(h)],
        heapq.nlargest(n, x),
        heapq.nsmallest(2, range(6), key=lambda i: x[i]),
    )


@case
def a_generator_with_a_traced_end(x, a, n):
    def g(s):
        while s < 4:
            got = yield s
            s += 1 + abs(got or 0)

    it = g(a)
    r = [next(it, 0)]
    r += list(it)
    return r


@case
def a_generator_of_runs(x, a, n):
    def runs(v):
        cur = []
        for e in v:
            if e > 0:
                cur.append(e)
            elif cur:
                yield cur
                cur = []
        if cur:
            yield cur

    return [sum(r) for r in runs(x)]


@case
def closures(x, a, n):
    t = 0

    def add(v, w=2, *r, k=1, **kw):
        nonlocal t
        if v > 0:
            t += v * w + k + len(r) + len(kw)

    for v in x:
        add(v, *[1, 2], k=a, z=1)
    fs = [lambda y, i=i: y**i for i in range(n)]
    return t, [f(a) for f in fs]


@case
def methods_of_int(x, a, n):
    m = int(abs(a) * 1000)
    return (
        m.bit_length(),
        m >> n & 7,
        bin(m).count("1"),
        pow(m, n, 7),
        divmod(-m, n),
        [int(d) for d in str(m)],
        ~m ^ n,
        m.bit_count(),
    )


@case
def methods_of_float(x, a, n):
    return (
        float(fractions.Fraction(n, 3) + 1),
        a.is_integer(),
        a.real,
        float("inf") > a,
        a.__abs__(),
        round(a, n),
    )


@case
def walrus(x, a, n):
    if (m := x.max()) > 1 and (k := m * 2) > 3:
        return k
    return sum(y for v in x if (y := v * v) > 0.2)


@case
def handlers(x, a, n):
    r = []
    for v in x:
        try:
            r.append(math.log(v))
        except ValueError:
            r.append(-1.0)
            continue
        finally:
            a += 1
    try:
        z = {2: 1.0, 3: 2.0}[n]
    except KeyError:
        z = 0.0
    return r, a, z


@case
def silenced_warnings(x, a, n):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.warn("x", RuntimeWarning, stacklevel=2)
        return np.nanmean(np.log(x))


@case
def nested_filters(x, a, n):
    return [(i, j) for i in range(6) if x[i] > 0 for j in range(i) if x[j] < x[i]]


@case
def counts_as_arguments(x, a, n):
    return (
        np.histogram(x, n),
        np.digitize(a, np.sort(x)),
        np.percentile(x, 10 * n),
        np.roll(x, n),
        np.tile(x, n),
        np.array_split(x, n),
        np.trim_zeros(np.round(x)),
        np.eye(n, k=1),
        np.polyfit(np.arange(6), x, n),
        np.convolve(x, np.ones(n) / n, "valid"),
    )


@case
def indices_of_a_mask(x, a, n):
    i = np.where(x > 0)[0]
    s = np.split(x, np.where(np.diff(np.sign(x)))[0] + 1)
    return (
        [t.sum() for t in s],
        (i[0] if i.size else -1),
        np.append(x[i], a),
        np.r_[0, i],
        np.linalg.norm(np.c_[x[i], i], axis=1),
        x[i] @ x[i],
        np.percentile(np.r_[x[i], 0], 30),
    )


@case
def a_growing_array(x, a, n):
    h = np.array([])
    while a < 3:
        h = np.append(h, a)
        a += 0.7
    return h


@case
def a_structured_array(x, a, n):
    r = np.zeros(3, dtype=[("t", float), ("k", int)])
    r["t"] = x[:3]
    r["k"] = n
    return r["t"].sum() + r["k"][0]


@case
def masked(x, a, n):
    return float(np.ma.masked_less(x, -0.5).mean())


@case
def polynomials(x, a, n):
    p = np.poly1d(x[:3])
    q = np.polynomial.Polynomial(x[:3])
    r = np.roots(x[:4])
    return p(a), p.deriv()(a), q(a), np.sort(r[np.isreal(r)].real)


@case
def inner_class(x, a, n):
    class Acc:
        k = 2

        def __init__(self):
            self.t = 0

        def add(self, v):
            self.t += v * self.k if v > 0 else 0

    q = Acc()
    for v in x:
        q.add(v)
    return q.t


@case
def recursions(x, a, n):
    def ms(seq):
        if len(seq) < 2:
            return seq
        p = seq[0]
        return ms([v for v in seq[1:] if v < p]) + [p] + ms([v for v in seq[1:] if v >= p])

    def deep(k):
        return 0 if k == 0 else 1 + deep(k - 1)

    return ms(list(x)), deep(400)


@case
def seeded(x, a, n):
    rng = np.random.default_rng(n)
    r = random.Random(n)
    return (
        rng.normal(a, 1, n),
        x[rng.permutation(6)],
        rng.choice(x, 3),
        r.gauss(a, 1),
        rng.poisson(abs(a) + 1),
    )


@case
def a_matrix(x, a, n):
    A = np.matrix(x.reshape(2, 3))
    return np.asarray((A * A.T).I)


@case
def sparse_matrices(x, a, n):
    K = sparse.lil_matrix((6, 6))
    for i in range(6):
        K[i, i] = 2 + x[i] ** 2
    D = sparse.diags([x[:5], 5 + x**2], [1, 0], format="csr")
    return spsolve(K.tocsr(), x), spsolve(D, x), D @ x


def arguments(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=6), float(rng.normal()), int(rng.integers(2, 5))


@pytest.mark.parametrize("func", CASES)
def test_it_does_what_python_does(func):
    compiled = ab.compile(func)
    for seed in (0, 1, 2, 0):
        want = outcome(func, arguments(seed), None)
        assert not isinstance(want[1], str), "the plain function fails"
        assert_alike(outcome(compiled, arguments(seed), None), want)


def with_a_class_counter(x):
    class Counter:
        count = 0

    Counter.count += 1
    return x * Counter.count


def with_a_new_shape(x):
    x.shape = 2, 3


def through_a_reshape(x):
    joined = np.concatenate([x.reshape(2, 3).T, x.reshape(2, 3).T], axis=1)
    joined.reshape(-1)[0] = 9
    return joined


@pytest.mark.parametrize("func", [with_a_class_counter, with_a_new_shape, through_a_reshape])
def test_the_rest_is_refused(func):
    with pytest.raises(ab.TraceError):
        ab.compile(func)(np.arange(6.0))


@ab.struct
class Limited:
    size: float
    law: object = ab.field(static=True, default=abs)

    def clipped(self):
        return Limited(1.0, self.law) if self.size > 1 else self

    def __rmul__(self, factor):
        return factor * self.law(self.size)


def test_a_method_that_names_its_own_class_may_branch():
    clip = ab.compile(lambda x: Limited(x).clipped().size)
    assert (clip(3.0), clip(0.5)) == (1, 0.5)


def test_a_static_function_of_a_new_struct_takes_traced_values():
    assert ab.grad(lambda x: 2 * Limited(x, lambda size: size * x))(3.0) == 12


def test_a_function_without_source_reaches_a_reflected_operator():
    assert ab.compile(eval("lambda factor, struct: factor * struct"))(2.0, Limited(-3.0)) == 6


def test_nested_calls_on_structs_see_each_argument_and_each_change_outside():
    offset = np.zeros(2)
    inner = ab.compile(lambda held: held.size @ offset)
    outer = ab.compile(lambda held: inner(held) + held.size[0])

    @ab.compile
    def run(x):
        first = outer(Limited(x)), outer(Limited(2 * x))
        offset[1] += 10
        return *first, outer(Limited(x))

    assert run(np.array([1.0, 3.0])) == (1, 2, 31) and run(np.ones(2)) == (11, 22, 21)
