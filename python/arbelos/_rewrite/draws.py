"""Random draws.

A draw is an effect that calls the user's own generator, so a seed gives the plain function's
numbers. Under `vmap` one key is drawn so, and each instance's numbers are a hash of that key, its
row and a counter. They are then the same on any number of lanes and threads.
"""

import copy
import math
import random
from types import CellType
from typing import Any

import numpy as np

from .. import _core
from .._core import TracedArray
from .._refusals import located, needs_value, refusal
from .._types import Array, Func
from . import access, conversions, effects, failures, lists, objects
from .exports import Exporter, Run
from .journal import Cell, Frame
from .state import Trace, current

# Threefry-2x64 with 13 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
_ROTATIONS, _ROUNDS, _PARITY = (16, 42, 12, 31, 16, 32, 24, 21), 13, 0x1BD11BDAA9FC1A22

# A law as a function of a standard draw: that draw's name in NumPy, the parameters, and the
# formula.
_NORMAL = "standard_normal", {"loc": 0.0, "scale": 1.0}, lambda z, loc, scale: loc + scale * z
_LAWS: dict[str, tuple[str, dict[str, Any], Func]] = {
    "normal": _NORMAL,
    "lognormal": (
        "standard_normal",
        {"mean": 0.0, "sigma": 1.0},
        lambda z, m, s: np.exp(m + s * z),
    ),
    "uniform": ("random", {"low": 0.0, "high": 1.0}, lambda u, low, high: low + (high - low) * u),
    "exponential": ("standard_exponential", {"scale": 1.0}, lambda e, scale: scale * e),
}
_STANDARD = {
    "random": "uniform", "random_sample": "uniform", "rand": "uniform", "standard_normal": "normal",
    "randn": "normal", "gauss": "normal", "normalvariate": "normal",
    "standard_exponential": "exponential",
}  # fmt: skip


class NeedsKey(BaseException):
    """The `vmap` of this frame must draw a key from this generator before its instances run."""

    def __init__(self, frame: Frame, generator: Any) -> None:
        self.frame, self.generator = frame, generator


def threefry(key: tuple[Array, Array], counter: tuple[Array, Array]) -> tuple[Array, Array]:
    keys = [*key, key[0] ^ key[1] ^ _PARITY]
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for k in range(_ROUNDS):
        turn = _ROTATIONS[k % 8]
        a = a + b
        b = (b << turn | b >> (64 - turn) & (1 << turn) - 1) ^ a
        if k % 4 == 3:
            done = k // 4 + 1
            a, b = a + keys[done % 3], b + keys[(done + 1) % 3] + done
    return a, b


class Stream:
    """The draws of one instance of a `vmap`."""

    def __init__(self, keys: dict[int, Array], row: Array) -> None:
        self.keys, self.row, self.counter = keys, row, Cell(CellType(0))

    def bits(self, generator: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
        count = _core.astype(self.counter.get(), int)
        current().store(self.counter, count + 1)
        positions = _core.arange(math.prod(shape)).reshape(shape)
        return threefry((self.keys[id(generator)], _core.astype(self.row, int)), (count, positions))

    def standard(self, generator: Any, law: str, shape: tuple[int, ...]) -> Array:
        u, v = ((word >> 11 & 2**53 - 1) * 2.0**-53 for word in self.bits(generator, shape))
        if law == "normal":
            return np.sqrt(-2 * np.log1p(-u)) * np.cos(2 * np.pi * v)
        return u if law == "uniform" else -np.log1p(-u)


def _stream(trace: Trace, generator: Any) -> Stream | None:
    frame = trace.within("vmap")
    if frame is None or trace.is_fresh(generator, frame):
        return None
    stream: Stream | None = trace.memo.get(("stream", frame))
    if stream is None or id(generator) not in stream.keys:
        raise NeedsKey(frame, generator)
    return stream


def key_from(generator: Any) -> Array:
    if isinstance(generator, random.Random):
        return _core.astype(draw(generator, "getrandbits", 63), int)
    name = "integers" if hasattr(generator, "integers") else "randint"
    return _core.astype(draw(generator, name, 2**63 - 1, dtype=np.int64), int)


def _scratch(generator: Any, seed: Any = 0) -> Any:
    if isinstance(generator, random.Random):
        return random.Random(repr(seed))
    if hasattr(generator, "integers"):
        return np.random.Generator(np.random.Philox(seed))
    return np.random.RandomState(np.random.MT19937(seed))


def _example(leaf: Array, position: int, count: int) -> Array:
    """A value that most laws accept for a parameter, and that rises from one to the next."""
    leaf = _core.as_traced(leaf)
    if leaf.dtype.kind != "f":
        return np.full(leaf.shape, position + 1, leaf.dtype)
    if leaf.ndim == 2 and leaf.shape[0] == leaf.shape[1] and position == count - 1:
        return np.eye(len(leaf))
    is_weights = leaf.ndim == 1 and position == count - 1
    return np.full(
        leaf.shape, 1 / max(leaf.size, 1) if is_weights else (position + 1) / (count + 1)
    )


def _is_run_later(trace: Trace, generator: Any, is_known: bool) -> bool:
    """Whether a generator draws when the program runs. One that was seeded here can draw now."""
    key = "drawn", id(generator)
    if id(generator) not in trace.births or key in trace.memo:
        return True
    if is_known and trace.is_fresh(generator, trace.frames[-1]):
        return False
    if (
        any(x.kind != "root" and trace.is_fresh(generator, x) for x in trace.frames)
        or trace.purpose.destination
    ):
        raise refusal(
            "a generator that the function has seeded is used under a traced condition.\n"
            "Draw the numbers before the branch or the loop."
        )
    trace.memo[key] = copy.deepcopy(generator)
    return True


def sample(generator: Any, func: Func, name: str, args: Any, kwargs: Any) -> Any:
    """`func(generator, *args, **kwargs)`, which must give numbers in shapes that are known."""
    trace = current()
    exporter = Exporter(trace, copies=True)
    build, leaves = exporter.export((args, kwargs)), exporter.leaves
    if "size" in kwargs:
        conversions.real(kwargs["size"], "the size of a draw")

    def call(generator: Any, leaves: list[Array]) -> Any:
        args, kwargs = build(Run(leaves))
        return func(generator, *args, **kwargs)

    stream = _stream(trace, generator)
    if stream and name in ("seed", "set_state", "setstate"):
        raise refusal("the rows of a vmap cannot seed a generator.\nSeed it before the vmap.")
    if not stream and not _is_run_later(trace, generator, not leaves):
        return conversions.adopted(call(generator, []))
    if (solver := trace.within("solver")) and not trace.is_fresh(generator, solver):
        raise refusal(
            "a random draw has no meaning inside a solver's model, which must give the same result"
            " each time.\nDraw the numbers outside, and pass them as arguments."
        )
    examples = [_example(leaf, k, len(leaves)) for k, leaf in enumerate(leaves)]
    example = call(_scratch(generator), examples)
    found = np.asarray(0 if example is None else example)
    if found.dtype.kind not in "biuf":
        raise refusal(f"{name} gives no numbers, and so cannot be drawn at each call.")
    outputs = [(found.shape, found.dtype)]

    def checked(value: Any) -> list[Array]:
        value = np.asarray(0 if value is None else value, found.dtype)
        if value.shape != found.shape:
            raise ValueError(f"the size of a draw of {name} must not depend on the arguments")
        return [value]

    if stream:

        def hashed(arrays: list[Array]) -> list[Array]:
            return checked(
                call(_scratch(generator, [int(x) % 2**64 for x in arrays[:2]]), arrays[2:])
            )

        if trace.purpose.destination:
            place, error = trace.purpose.destination
            raise error(located(f"{name} needs Python at each call, and so cannot be {place}."))
        (result,) = _core.callback(name, [*stream.bits(generator, ()), *leaves], outputs, hashed)
    else:
        source, key = _source(trace, generator, exporter), id(generator)
        run = lambda own, values: checked(call(source(own, key), values))  # noqa: E731
        (result,) = effects.record(
            f"a random draw ({name})", leaves, outputs, run, exporter.refs, True
        )
    if example is None or isinstance(example, list):
        return None if example is None else trace.new(result.tolist())
    return _core.with_weak(result, True) if type(example) in (int, float) else result


def _source(trace: Trace, generator: Any, exporter: Exporter) -> Func:
    """The function that finds the generator of a run."""
    if ref := trace.outside.refs.get(id(generator)):
        find = exporter.reference(ref)
        return lambda run, key: find(run)
    if id(generator) not in trace.births:
        return lambda run, key: generator
    seeded = trace.memo["drawn", id(generator)]

    def own(run: Run, key: int) -> Any:
        if ("generator", key) not in run.built:
            run.built["generator", key] = copy.deepcopy(seeded)
        return run.built["generator", key]

    return own


def created(make: Func, *args: Any, **kwargs: Any) -> Any:
    """A generator that the function makes. With a seed that is known, it is a constant."""
    trace, given = current(), [*args, *kwargs.values()]
    if len(given) == 1 and objects.is_generator(given[0]):
        return given[0]
    exporter = Exporter(trace, copies=True)
    build = exporter.export((args, kwargs))
    is_seeded = any(each is not None for each in given) and make is not random.SystemRandom
    if is_seeded and not exporter.leaves and not exporter.refs:
        args, kwargs = build(Run(()))
        return trace.new(make(*args, **kwargs))
    if trace.within("solver") or make is np.random.Generator:
        what = "a generator without a known seed is made where its draws can have no meaning."
        raise needs_value(what, exporter.leaves[0], "") if exporter.leaves else refusal(what)
    generator = trace.new(make(0))
    trace.memo["drawn", key := id(generator)] = None

    def run(call: Run, leaves: list[Array]) -> None:
        args, kwargs = build(Run(leaves, call.registers))
        call.built["generator", key] = make(*args, **kwargs)

    effects.record("seeding a generator", exporter.leaves, [], run, exporter.refs)
    return generator


def _direct(generator: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    def call(generator: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(generator, name)(*args, **kwargs)

    return sample(generator, call, name, args, kwargs)


def _by_formula(generator: Any, name: str, args: Any, kwargs: Any) -> Any:
    """A draw as a function of its parameters, which then has a derivative in them, or `None`."""
    stream, is_numpys = _stream(current(), generator), not isinstance(generator, random.Random)
    law = _STANDARD.get(name, name)
    if law not in _LAWS or kwargs.keys() & {"dtype", "out", "method"}:
        return None
    standard, defaults, formula = _LAWS[law]
    is_standard = name in _STANDARD and (is_numpys or name == "random")
    if name in ("rand", "randn"):
        args = (args or None,)
    names = [*(() if is_standard else defaults), "size"]
    if not is_numpys:
        kwargs = {
            {"mu": "loc", "a": "low", "b": "high", "sigma": "scale"}.get(k, k): x
            for k, x in kwargs.items()
        }
    given = defaults | {"size": None} | dict(zip(names, args, strict=False)) | kwargs
    size, values = (
        conversions.real(given.pop("size"), "the size of a draw"),
        conversions.plain([*given.values()]),
    )
    is_traced = any(
        isinstance(x, TracedArray) and not _core.is_constant(x) for x in conversions.leaves(values)
    )
    if len(values) != len(defaults) or len(args) > len(names) or not (stream or is_traced):
        return None
    values = [_core.as_traced(value) for value in values]
    shape = np.broadcast_shapes(*(x.shape for x in values), () if size is None else size)
    if stream:
        z = stream.standard(generator, "normal" if standard == "standard_normal" else law, shape)
    elif is_numpys:
        z = _direct(generator, standard, size=shape or None)
    else:
        z = _direct(generator, name, *defaults.values())
    if is_numpys and law != "uniform":
        z = failures.required(z, ~np.any(values[-1] < 0), ValueError("scale < 0"))
    result = formula(z, *values)
    return result if shape or size is not None else _core.with_weak(result, True)


def _by_position(generator: Any, name: str, population: Any, args: Any, kwargs: Any) -> Any:
    """A draw of elements as one of their positions, which takes the same numbers from the
    generator."""
    count = lists.length(population)
    if isinstance(generator, random.Random):
        if name == "shuffle":
            order = sample(
                generator, lambda own, x: own.shuffle(x) or x, name, ([*range(count)],), {}
            )
            return access.set_item(
                [access.item(population, k) for k in order], population, slice(None)
            )
        chosen = _direct(generator, name, range(count), *args, **kwargs)
        if name == "choice":
            return access.item(population, chosen)
        return current().new([access.item(population, k) for k in chosen])
    chosen = _direct(
        generator, "permutation" if name == "shuffle" else name, count, *args, **kwargs
    )
    if name != "shuffle":
        return _core.as_traced(conversions.plain(population))[chosen]
    picked = (
        population[chosen]
        if isinstance(population, TracedArray)
        else [access.item(population, k) for k in chosen]
    )
    return access.set_item(picked, population, slice(None))


def draw(generator: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The method `name` of a generator."""
    if name in ("spawn", "getstate", "setstate", "get_state", "set_state") or "out" in kwargs:
        raise refusal(
            f"this use of a generator's `{name}` is not supported in a compiled function."
        )
    is_sequence = args and (isinstance(args[0], list | tuple) or getattr(args[0], "ndim", 0) > 0)
    if (
        name in ("choice", "choices", "sample", "shuffle", "permutation")
        and is_sequence
        and "axis" not in kwargs
    ):
        return _by_position(generator, name, args[0], args[1:], kwargs)
    if name == "shuffle":
        raise refusal("shuffle is supported along the first axis of an array or a list alone.")
    if name == "multivariate_normal" and isinstance(
        mean := conversions.plain([*args, None][0]), TracedArray
    ):
        return mean + _direct(generator, name, np.zeros(mean.shape), *args[1:], **kwargs)
    found = _by_formula(generator, name, args, kwargs)
    return _direct(generator, name, *args, **kwargs) if found is None else found
