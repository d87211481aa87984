"""The flags that stand for `return`, `break` and `continue` in one call of a function."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any

from .. import _core
from .._types import Func
from .values import ABSENT

CONTINUE, BREAK, RETURN = 1, 2, 4


class Flow:
    def __init__(self, is_final: bool) -> None:
        # Whether nothing can read the function's variables once it has returned.
        self.is_final = is_final
        # Zero, or how the statements are being left. It is traced if that depends on the arguments.
        self.exit = CellType(0)
        self.result = CellType(ABSENT)

    def cells(self, *blocks: Func | None) -> list[CellType]:
        """The variables that these blocks can assign."""
        closures = (block.__closure__ or () for block in blocks if block)
        return [self.exit, self.result, *(cell for closure in closures for cell in closure)]

    def leave(self, how: int, result: Any = ABSENT) -> None:
        self.exit.cell_contents = how
        if how == RETURN:
            self.result.cell_contents = result

    def is_traced(self) -> bool:
        return type(self.exit.cell_contents) is not int

    def returned(self) -> Any:
        return self.result.cell_contents

    def proceed(self, block: Func, *args: Any) -> None:
        """Runs a block unless the statements around it are being left."""
        from .branches import branch

        def go_on() -> None:
            self.exit.cell_contents = 0
            block(*args)

        how = self.exit.cell_contents
        if type(how) is not int:
            branch(how == 0, go_on, None, self.cells(block), self)
        elif how == 0:
            block(*args)

    def keep(self, kept: int, possible: int) -> None:
        """Clears the flag unless it is among the `kept` ones. Only the `possible` can be set."""
        how = self.exit.cell_contents
        if possible & ~kept:
            self.exit.cell_contents = how & kept if possible & kept else 0
        if isinstance(how := self.exit.cell_contents, _core.TracedArray) and _core.is_constant(how):
            self.exit.cell_contents = int(how)

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """For a `finally` block, which runs whatever the flag is."""
        how, self.exit.cell_contents = self.exit.cell_contents, 0
        yield
        self.exit.cell_contents = how
