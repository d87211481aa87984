"""Writes docs/functions.md from the dispatch tables."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

import arbelos as ab
import numpy as np
from arbelos._complex import arithmetic, fourier
from arbelos._complex import functions as of_complex
from arbelos._numpy import FUNCTIONS
from arbelos._numpy.table import full_name
from arbelos._numpy.ufuncs import COMPOSED, NATIVE

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"

INTRODUCTION = """# Functions

These take traced arrays, and are differentiable where the mathematics is. Ufuncs take `out=`,
`where=` and `dtype=`, and have `reduce`, `accumulate`, `reduceat`, `outer` and `at`. Linear algebra
works on stacks of matrices. An option that is not supported raises `TraceError`.
`tools/functions.py` writes this page from the dispatch tables.
"""


def section(title: str, names: Iterable[str]) -> str:
    listed = textwrap.fill(", ".join(f"`{name}`" for name in sorted(set(names))), 100)
    return f"\n## {title}\n\n{listed}\n"


def page() -> str:
    ufuncs, functions = {*NATIVE, *COMPOSED}, [full_name(func) for func in FUNCTIONS]
    special = {name for name in ufuncs if not hasattr(np, name)}
    own = vars(ab.TracedArray)
    sections = {
        "Ufuncs": ufuncs - special,
        "Functions": (name.removeprefix("np.") for name in functions if "linalg" not in name),
        "`np.linalg`": (name.rpartition(".")[2] for name in functions if "linalg" in name),
        "`scipy.special`": special,
        "Methods and attributes": (k for k in own if hasattr(np.ndarray, k) and k[0] != "_"),
        "`np.fft`": fourier.TRANSFORMS,
        "Of [complex numbers](complex.md)": [
            "matmul",
            *arithmetic.UFUNCS,
            *(full_name(func).removeprefix("np.") for func in of_complex.FUNCTIONS),
        ],
    }
    return INTRODUCTION + "".join(section(*each) for each in sections.items())


if __name__ == "__main__":
    PAGE.write_text(page())
