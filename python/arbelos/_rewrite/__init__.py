"""Ordinary Python, traced so that it means what it means when it is run.

The syntax tree of each function that a trace calls is rewritten (`source`, `statements`,
`expressions`, `patterns`), so that branches, loops, calls, reads and stores go through `hooks`.
Python runs the result with the user's own globals, cells and line numbers.

Every store goes into a `journal`, which finds what a branch or a loop has changed (`branches`,
`loops`, `repetition`), and undoes it. `templates` joins the values of different paths. What is
read from `outside` leaves guards, and what is stored there is made after each run (`writes`,
`exports`). A library's function with no traced form runs in Python (`fallback`). `tracing` is the
entry for a whole function.
"""

# The modules call each other, and this order lets each find what it needs when it is imported.
from . import operators  # isort: skip
from . import (
    builtins,
    hooks,
    isolation,
    maths,
    nesting,
    numpy_forms,
    reductions,
    sourceless,
    tracing,
)
from .calls import invoke
from .state import Lessons, Purpose, current, thread

sourceless.install()

__all__ = [
    "Lessons",
    "Purpose",
    "builtins",
    "current",
    "hooks",
    "invoke",
    "isolation",
    "maths",
    "nesting",
    "numpy_forms",
    "operators",
    "reductions",
    "thread",
    "tracing",
]
