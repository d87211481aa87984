"""Writes docs/api.md from the signatures and docstrings of the public names."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import arbelos as ab
import arbelos.experimental
import arbelos.sympy

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
# A name that several modules offer is described under the first.
TOOLBOX = [getattr(ab, name) for name in ab._TOOLBOX]
TOOLBOX += [arbelos.experimental, arbelos.experimental.astro.orbital_elements]
TOOLBOX += [getattr(arbelos.experimental, name) for name in ("aero", "coco", "events", "nlhw")]
TOOLBOX += [getattr(arbelos.experimental, name) for name in ("nn", "observers", "signal")]
MODULES = ab.optimize, ab.simulate, ab.mesh, *TOOLBOX, ab.tree, arbelos.sympy, ab.error, ab

INTRODUCTION = """# API reference

`import arbelos as ab`. A name that starts with `_` is private. `tools/reference.py` writes this
page from the docstrings.
"""


class Shown(str):
    """A default value, as it would be written."""

    __repr__ = str.__str__


def signature(thing: Any, is_method: bool) -> str:
    """Without annotations, and without `self`."""
    parameters = [*inspect.signature(thing).parameters.values()][is_method:]
    for k, each in enumerate(parameters):
        default = each.default
        if default is not each.empty:
            default = Shown(getattr(default, "__name__", repr(default).replace("Ellipsis", "...")))
        parameters[k] = each.replace(annotation=each.empty, default=default)
    return str(inspect.Signature(parameters))


def words(thing: Any, name: str) -> str:
    if not thing.__doc__:
        raise ValueError(f"{name} has no docstring")
    return inspect.cleandoc(thing.__doc__)


def members(cls: type) -> Iterator[str]:
    for name, member in vars(cls).items():
        if name == "replace" or name in getattr(cls, "__dataclass_fields__", ()):
            continue
        member = member.__func__ if isinstance(member, classmethod) else member
        is_function = inspect.isfunction(member)
        is_own = name[0] != "_" and not any(hasattr(base, name) for base in cls.__bases__)
        if is_own and (is_function or isinstance(member, property)):
            text = " ".join(words(member, f"{cls.__name__}.{name}").split())
            yield f"- `.{name}{signature(member, True) if is_function else ''}`: {text}\n"


def entry(name: str, thing: Any, is_top_level: bool) -> str:
    also = f" Also `ab.{name}`." * is_top_level
    if not thing.__module__.startswith("arbelos"):
        return f"\n### `{name}`\n\nThat of `{thing.__module__}`.{also}\n"
    is_class = inspect.isclass(thing)
    call = vars(thing).get("__init__") if is_class else thing
    takes = [*inspect.signature(call).parameters] if inspect.isfunction(call) else ["native"]
    heading = name if "native" in takes else name + signature(call, is_class)
    # The methods of a traced array are NumPy's, and have a page of their own.
    listed = "".join(members(thing)) if is_class and thing is not ab.TracedArray else ""
    return f"\n### `{heading}`\n\n{words(thing, name)}{also}\n" + (listed and f"\n{listed}")


def page() -> str:
    sections, seen = [], set()
    for module in MODULES:
        title = module.__name__.replace("arbelos", "ab", module is not arbelos.sympy)
        text = f"\n## `{title}`\n\n{inspect.cleandoc(module.__doc__)}\n"
        for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
            thing = getattr(module, name)
            if get_origin(thing) is Annotated:
                choices = ", ".join(f"`{each.__name__}`" for each in get_args(get_args(thing)[0]))
                text += f"\n### `{name}`\n\nThe `UnionConfig` of {choices}.\n"
            elif thing.__name__ != name and not inspect.ismodule(thing):
                text += f"\n### `{name}`\n\nAnother name for `{thing.__name__}`.\n"
            elif not inspect.ismodule(thing) and thing not in seen:
                text += entry(name, thing, module is not ab and getattr(ab, name, None) is thing)
                seen.add(thing)
        sections.append(text)
    return INTRODUCTION + sections.pop() + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
