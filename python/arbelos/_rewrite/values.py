"""Values that rewritten code holds beside numbers, where what Python would hold is not known."""

import dataclasses
from typing import Any, NoReturn

import numpy as np

from .._complex.pair import Complex
from .._core import TracedArray
from .._masks import row
from .._refusals import needs_value, refusal
from .._types import Array, Func

_USES = """bool len iter getitem setitem delitem call contains float int index complex
    hash array format str neg pos abs invert round lt le gt ge eq ne add sub mul truediv
    floordiv mod pow matmul and or xor radd rsub rmul rtruediv rfloordiv rmod rpow rmatmul
    rand ror rxor"""


class Placeholder:
    """The hooks know what to do with one. Any other use of it raises its `error`."""

    __array_ufunc__ = None

    def error(self) -> Exception:
        raise NotImplementedError

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self.error()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise self.error()


for _use in _USES.split():
    setattr(Placeholder, f"__{_use}__", Placeholder.refuse)


class _Unbound(Placeholder):
    def error(self) -> Exception:
        return UnboundLocalError("a variable is used on a path that has not assigned it")


class _Absent(Placeholder):
    def error(self) -> Exception:
        return refusal("a value is used on a path that has already ended.")


# A variable or an attribute that does not exist.
UNBOUND = _Unbound()
# A value that nothing will read, and that so joins with any other.
ABSENT = _Absent()


@dataclasses.dataclass(eq=False, repr=False)
class Poison(Placeholder):
    """A value that cannot be compiled. Only using it is an error."""

    what: str
    advice: str = ""
    # The traced condition without which the value would be known.
    cause: Array = None

    def error(self) -> Exception:
        if self.cause is None:
            return refusal(f"{self.what}\n{self.advice}")
        return needs_value(self.what, self.cause, self.advice)


class Unsettled(Poison):
    """All that a container holds, if that cannot be compiled. In a dict or a set it is the key."""

    __hash__ = object.__hash__


@dataclasses.dataclass(eq=False, repr=False)
class Choice(Placeholder):
    """One of several values that are not alike, such as `None` and a number."""

    # The position of the option that holds.
    tag: TracedArray
    options: list[Any]

    def error(self) -> Exception:
        kinds = " or ".join(dict.fromkeys(map(kind_of, self.options)))
        what = f"this value is {kinds}, depending on a traced condition."
        return needs_value(what, self.tag, "Give it one type and one shape on every path.")


@dataclasses.dataclass(eq=False, repr=False)
class Maybe(Placeholder):
    """An element of a list or a generator that is there only if a traced condition holds."""

    is_present: Array
    value: Any

    def error(self) -> Exception:
        what = "the length of this sequence depends on a traced condition."
        advice = "Take its sum, len, min, max or mean, or keep every element and use np.where."
        return needs_value(what, self.is_present, advice)


@dataclasses.dataclass(eq=False, repr=False)
class Rows(Placeholder):
    """The elements that a loop has appended to a list, with their numbers stacked in arrays."""

    # Builds one element from a row of each stack.
    element: Func
    stacks: list[TracedArray]
    count: int
    # Whether each element is its row of the one stack, and no more.
    is_plain: bool

    def at(self, position: Array) -> Any:
        return self.element([row(stack, position) for stack in self.stacks])

    def error(self) -> Exception:
        return refusal("a list that a long loop has filled is used here.\nMake an array of it.")


@dataclasses.dataclass(eq=False, repr=False)
class Stack(Rows):
    """All the elements of a list, as the first `count` rows, where that number is traced."""

    count: Array

    def error(self) -> Exception:
        what = "the length of this list depends on traced values."
        advice = "Return it, index it, reduce it, or go through it with `for`."
        return needs_value(what, self.count, advice)


@dataclasses.dataclass(eq=False, repr=False)
class Text(Placeholder):
    """A string that is made of traced numbers, and so only when the program runs."""

    render: Func
    leaves: list[TracedArray]

    def skeleton(self) -> str:
        """The string with dots for its numbers, as far as that can be told."""
        examples = ([np.full(x.shape, k, x.dtype) for x in self.leaves] for k in (0, 1))
        first, second = (str(self.render(each)).split(" ") for each in examples)
        return " ".join(a if a == b else "..." for a, b in zip(first, second, strict=False))

    def error(self) -> Exception:
        what = "this string is made of traced values, and so is not known when compiling."
        return needs_value(what, self.leaves[0], "It can be printed, logged, raised or returned.")


def _on_string(name: str) -> Func:
    """A use of a `Text` by Python's own code, which works where its numbers can be assumed."""

    def method(*args: Any) -> Any:
        from .branches import narrowed

        return getattr(str, name)(*(narrowed(x) if isinstance(x, Text) else x for x in args))

    return method


for _use in "hash eq ne lt le gt ge str".split():
    setattr(Text, f"__{_use}__", _on_string(f"__{_use}__"))


class Remote(Placeholder):
    """A library's object that is made of traced numbers, and so only when the program runs."""

    # These read an attribute, call it, apply an operator, unpack it, and export it for a library
    # and for the user.
    _attribute: Func
    _call: Func
    _operate: Func
    _parts: Func
    _operand: Func
    _exported: Func
    # One that never changes has a class, and can be taken apart and made again.
    _is_value = False
    _class: Func
    _opened: Func
    _made: Func


def kind_of(value: Any) -> str:
    if value is UNBOUND:
        return "unassigned"
    if isinstance(value, TracedArray):
        return f"an array of shape {value.shape}" if value.ndim else "a number"
    if isinstance(value, Complex):
        return f"a complex array of shape {value.shape}" if value.ndim else "a complex number"
    if isinstance(value, list | tuple | dict):
        return f"a {type(value).__name__} of {len(value)}"
    is_short = value is None or isinstance(value, str | int | float)
    return repr(value) if is_short else f"a {type(value).__name__}"
