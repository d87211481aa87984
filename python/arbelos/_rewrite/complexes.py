"""Complex numbers in rewritten code: `complex`, `cmath`, subscripts, and values from outside."""

import cmath
import functools
import inspect
from collections.abc import Hashable
from typing import Any

import numpy as np

from .. import _core
from .._complex import arithmetic, fourier, functions, linalg, spectra
from .._complex.arithmetic import UFUNCS, Parts, required, weakened
from .._complex.pair import (
    METHODS,
    Complex,
    has_complex,
    is_complex,
    lifted,
    pair,
    parts,
    refuse_in,
    unsupported,
)
from .._core import TracedArray
from .._masks import Picked
from .._numpy.table import FUNCTIONS
from .._refusals import refusal
from .._slices.pairs import paired
from .._types import Array, Func
from . import access, branches, conversions, handlers, lists, objects
from .state import current
from .values import Choice, Maybe, Rows

# A call is traced once for each way in which this many of its numbers can be real or complex.
MAX_SPREAD = 4


def attribute(z: Complex, name: str) -> Any:
    if name == "__class__":
        return z.python_type
    if not hasattr(z.python_type, name):
        raise AttributeError(f"{z.python_type.__name__!r} object has no attribute {name!r}")
    if name in ("real", "imag"):
        return _core.folded(getattr(z, name))
    if name not in vars(Complex) and name not in METHODS and (known := z.known()) is not None:
        if not z._is_scalar:
            # A write to this copy would be lost.
            known.flags.writeable = False
        return conversions.borrowed(getattr(known, name))
    return getattr(z, name)


def set_attribute(value: Any, z: Complex, name: str) -> None:
    if z._is_scalar or name not in ("real", "imag"):
        raise unsupported(f"a store to `{name}`")
    access.set_item(value, getattr(z, name), ...)


def item(z: Complex, key: Any) -> Any:
    return paired(access.item(z.real, key), access.item(z.imag, key))


def set_item(value: Any, z: Complex, key: Any) -> None:
    if isinstance(value, Choice):
        branches.spread(set_item, value, z, key)
        return
    value = conversions.plain(value)
    # The value is copied, since the store of its real part may change its imaginary part.
    own = functions.as_complex(value._values if isinstance(value, Picked) else value, z.dtype)
    for part, target in ((own.real, z.real), (own.imag, z.imag)):
        access.set_item(
            Picked(part, value._mask) if isinstance(value, Picked) else part, target, key
        )


def presented(value: Any, ref: Any) -> Any:
    """What stands for a complex scalar or array from outside. Each part has its own guards."""
    trace, outside = current(), current().outside
    is_array, is_given = type(value) is np.ndarray, ref.is_argument and not ref.is_static
    if is_given and trace.purpose.is_snapshot and ref.read in ("argument", "child"):
        raise refusal(
            f"`{ref.name}` is complex, and a lowered, saved or exported function takes only real"
            " arguments.\nPass its real and imaginary parts."
        )
    if is_array and outside.met_before(value, ref):
        return outside.met[id(value)][2]
    outside.guard(ref, "type", type(value))
    if is_array:
        outside.guard(ref.child("attribute", "dtype"), "equal", value.dtype)
    refs = [ref.child("attribute", name) for name in ("real", "imag")]
    if is_given:
        trace.lessons.promoted.update(each.group for each in refs)
    shown = [outside.present(getattr(value, each.key), each) for each in refs]
    if any(each.group in trace.lessons.promoted for each in refs):
        trace.lessons.promoted.update(each.group for each in refs)
    with outside.region:
        return outside.remember(value, ref, Complex(*shown)) if is_array else pair(*shown)


def _of_finite(compute: Func) -> Func:
    """An iteration that fails only for numbers that are not finite. `except` can handle that."""

    def call(a: Any) -> Any:
        error = np.linalg.LinAlgError("Array must not contain infs or NaNs")
        return handlers.forestalled(np.all(np.isfinite(lifted(a))), error, lambda: compute(a))

    return call


def _spectrum(compute: Func) -> Func:
    """NumPy gives a real array if the argument and all the results are real."""

    def call(a: Any) -> Any:
        z = compute(a)
        if has_complex(a):
            return z
        return branches.branch(np.all(z.imag == 0), lambda: _core.copy(z.real), z.copy)

    return call


def _eig(a: Any) -> Any:
    w, v = _of_finite(spectra.eig)(a)
    both = _spectrum(lambda _: np.concatenate([w[..., None, :], v], -2))(a)
    values, vectors = (access.item(both, (..., k, slice(None))) for k in (0, slice(1, None)))
    return type(np.linalg.eig([[1.0]]))(values, vectors)


def _poly(roots: Any) -> Any:
    """NumPy gives real coefficients if the roots come in conjugate pairs."""
    roots = lifted(roots)
    if roots.ndim == 2:
        if not roots.shape[0] == roots.shape[1] > 0:
            raise ValueError("input must be 1d or non-empty square 2d array.")
        if not isinstance(roots, Complex):
            return _of_finite(spectra.characteristic)(roots * 1.0)
        roots = _of_finite(spectra.eigvals)(roots)
    found = functions.poly(roots if roots.dtype.kind in "fc" else roots.astype(float))
    if not isinstance(roots, Complex):
        return found
    is_real = np.all(np.sort(roots) == np.sort(roots.conjugate()))
    return branches.branch(is_real, lambda: _core.copy(found.real), found.copy)


def _real_if_close(a: Any, tol: Any = 100) -> Any:
    if not isinstance(z := lifted(a), Complex):
        return np.real_if_close(z)
    is_real = np.all(np.abs(z.imag) < (tol * np.finfo(z.dtype).eps if tol > 1 else tol))
    z = functions.asarray(z)
    return branches.branch(is_real, lambda: z.real, lambda: z)


def _as_numpys(name: str) -> Func:
    """A function of `np.emath`, whose result is complex if any argument is negative."""
    ufunc = getattr(np, name)

    def call(x: Any) -> Any:
        if isinstance(x := lifted(x), Complex):
            return ufunc(x)
        return branches.branch(
            np.any(x < 0), lambda: ufunc(functions.as_complex(x)), lambda: ufunc(x)
        )

    return call


def _parts(value: Any) -> Parts:
    value = lifted(value)
    if value.ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return parts(value[()] if not value._is_scalar else value, float)


def _complex(real: Any = 0.0, imag: Any = None) -> Any:
    (a, b), (c, d) = _parts(real), _parts(0.0 if imag is None else imag)
    if imag is None:
        return weakened((a, b))
    return weakened((a - d if is_complex(imag) else a, b + c if is_complex(real) else c))


def _cmath(name: str, *given: Any) -> Any:
    """A function of `cmath`, with its errors."""
    z = _parts(given[0])
    result = UFUNCS[name](z)
    if name.startswith("log"):
        for x in map(_parts, given):
            result = required(result, (x[0] != 0) | (x[1] != 0), ValueError("math domain error"))
        if given[1:]:
            base = arithmetic.log(_parts(given[1]))
            is_base = (base[0] != 0) | (base[1] != 0)
            result = arithmetic.divide(result, base)
            result = required(result, is_base, ValueError("math domain error"))
    elif name != "sqrt" and not name.startswith(("is", "arc")):
        size, angle = z[::-1] if name in ("sin", "cos", "tan") else z
        is_limit = (size == -np.inf) if name == "exp" else np.isinf(size) & name.startswith("tan")
        is_defined = ~np.isinf(angle) | np.isnan(size) | is_limit
        result = required(result, is_defined, ValueError("math domain error"))
        is_small = ~UFUNCS["isinf"](result) | ~UFUNCS["isfinite"](z)
        result = required(result, is_small, OverflowError("math range error"))
    return weakened(result)


def _phase(z: Any) -> Array:
    return weakened(np.arctan2(*_parts(z)[::-1]))


def _rect(r: Any, phi: Any) -> Any:
    r, phi = _core.astype(r, float), _core.astype(phi, float)
    is_defined = ~np.isinf(phi) | (r == 0) | (r != r)
    made = r * np.cos(phi), np.where((phi == 0) & np.isinf(r), np.sign(r), r)[()] * np.sin(phi)
    return weakened(required(made, is_defined, ValueError("math domain error")))


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Array:
    a, b = Complex(*_parts(a)), Complex(*_parts(b))
    limit = np.maximum(rel_tol * np.maximum(np.abs(a), np.abs(b)), abs_tol)
    return weakened((a == b) | (np.abs(a - b) <= limit) & ~np.isinf(a) & ~np.isinf(b))


# By identity, the functions that have a form here whether or not an argument is complex.
_ALWAYS: dict[int, Func] = {
    id(complex): _complex,
    **{
        id(getattr(cmath, "a" + name)): functools.partial(_cmath, "arc" + name)
        for name in ("sin", "cos", "sinh", "cosh")
    },
    id(cmath.phase): _phase,
    id(cmath.polar): lambda z: (abs(_complex(z)), _phase(z)),
    id(cmath.rect): _rect,
    id(cmath.isclose): _isclose,
    id(np.roots): _spectrum(_of_finite(spectra.roots)),
    id(np.linalg.eigvals): _spectrum(_of_finite(spectra.eigvals)),
    id(np.linalg.eig): _eig,
    id(np.poly): _poly,
    id(np.real_if_close): _real_if_close,
    id(np.sort_complex): lambda a: np.sort(functions.as_complex(a)),
    id(np.angle): functions.angle,
    **{id(getattr(np.emath, name)): _as_numpys(name) for name in ("sqrt", "log", "log10")},
    **{
        id(getattr(cmath, name)): functools.partial(_cmath, name)
        for name in "exp log log10 sqrt sin cos tan sinh cosh tanh isnan isinf isfinite".split()
    },
}


def _of_scipy(name: str, args: Any) -> Func | None:
    is_alike = (name, len(args)) in (("solve", 2), ("inv", 1), ("det", 1)) and has_complex(args)
    return getattr(linalg, name) if is_alike else None


def traced_form(func: Any, args: Any, kwargs: dict[str, Any]) -> Func | None:
    """What takes a call of a library's function, if its arguments or its result are complex."""
    form = _ALWAYS.get(id(func))
    module = getattr(func, "__module__", None) or ""
    if form is None and module.startswith(("numpy.fft", "scipy.fft.")):
        form = fourier.TRANSFORMS.get(func.__name__)
    if form is None and module.startswith("scipy.linalg") and len(args) <= 2 and not kwargs:
        form = _of_scipy(getattr(func, "__name__", ""), args)
    if form:
        try:
            inspect.signature(form).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise unsupported(f"this call of {func.__name__} ({mismatch})") from None
        return form
    if not any(map(functions.asks_for_complex, (*args, *kwargs.values()))):
        return None
    owner = getattr(func, "__self__", None)
    if isinstance(func, np.ufunc):
        return lambda *x, **named: arithmetic.apply(
            func, "__call__", x[: func.nin], {"out": x[func.nin :] or None} | named
        )
    if isinstance(owner, np.ufunc):
        return lambda *x, **named: arithmetic.apply(owner, func.__name__, x, named)
    if isinstance(func, np.poly1d):
        return functools.partial(functions.polyval, func)
    is_numpys = objects.package_of(func) == "numpy" and isinstance(func, Hashable)
    if is_numpys and (func in functions.FUNCTIONS or func in FUNCTIONS):
        return lambda *x, **named: functions.dispatch(func, x, named)
    return None


def _is_mixed(value: Any) -> bool:
    return isinstance(value, Choice) and any(map(is_complex, value.options))


def is_mixed_array(value: Any) -> bool:
    """Whether a value is an array of one length, which is real on some paths only."""
    if not _is_mixed(value):
        return False
    shapes = {x.shape if isinstance(x, TracedArray | Complex) else () for x in value.options}
    return len(shapes) == 1 and shapes != {()}


def is_complex_item(item: Any) -> bool:
    """Whether an item of a list stands for complex numbers."""
    if isinstance(item, Rows):
        kind = getattr(vars(item.element).get("template"), "kind", None)
        return kind is not None and kind.cls is Complex
    return is_complex(lists.presence(item)[1])


def as_array(items: Any) -> Any:
    """As `lists.as_array`, which is given the real parts and then the imaginary ones."""

    def part(name: str, item: Any) -> Any:
        if isinstance(item, Rows):
            return Rows(lambda x: part(name, item.element(x)), item.stacks, item.count, False)
        if isinstance(item, Maybe):
            return Maybe(item.is_present, part(name, item.value))
        return getattr(functions.as_complex(conversions.plain(item)), name)

    real, imag = (lists.as_array([part(name, x) for x in items]) for name in ("real", "imag"))
    return paired(real, imag)


def _replaced(value: Any, old: Any, new: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_replaced(part, old, new) for part in value)
    return new if value is old else value


def spreading(call: Func, args: Any) -> Func | None:
    """`call(*args)` for each type of the numbers in its lists that are real on some paths only."""
    mixed = [*{id(x): x for x in conversions.leaves(args) if _is_mixed(x)}.values()]
    if not 0 < len(mixed) <= MAX_SPREAD:
        return None
    return lambda: branches.spread(lambda x: call(*_replaced(args, mixed[0], x)), mixed[0])


def refuse_in_trees(value: Any) -> None:
    """The functions of `ab.tree` would take the two parts of a traced number for two leaves."""
    refuse_in(_core.flatten(value)[1], "a leaf that ab.tree is given")
