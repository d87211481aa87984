"""All that a call does which its caller can see: its result, its output and its writes."""

import collections
import contextlib
import enum
import io
import types
import warnings

import arbelos as ab
import numpy as np
from numpy.testing import assert_allclose


def contents(value):
    """The numbers and the words that a value holds, as nested lists."""
    if isinstance(value, types.MethodType):
        return contents(value.__self__)
    if isinstance(value, np.random.Generator):
        return str(value.bit_generator.state)
    if isinstance(value, enum.Enum | types.FunctionType | types.BuiltinFunctionType):
        return getattr(value, "name", "a function")
    if isinstance(value, dict):
        return [[str(key), contents(each)] for key, each in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return [type(value).__name__, *map(contents, value)]
    if isinstance(value, set):
        return contents(sorted(value))
    if value is None or isinstance(value, str):
        return str(value)
    return contents(vars(value)) if hasattr(value, "__dict__") else np.array(value)


def outcome(func, args, owner):
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = func(*args)
        except ab.Error:
            raise
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    return contents([result, printed.getvalue(), args, owner])


def assert_alike(got, want):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif isinstance(want, str):
        assert got == want
    else:
        assert got.shape == want.shape
        assert_allclose(got, want, rtol=1e-7, atol=1e-12)
