"""How a minimisation ended."""

import enum

from .. import _core


class Status(enum.IntEnum):
    """How a minimisation ended. The numbers are Ipopt's, but for that of `INACCURATE`."""

    SOLVED = 0
    ACCEPTABLE = 1
    INFEASIBLE = 2
    STALLED = 3
    UNBOUNDED = 4
    STOPPED = 5
    FEASIBLE = 6
    ITERATION_LIMIT = -1
    RESTORATION_FAILED = -2
    NO_STEP = -3
    CPU_TIME_LIMIT = -4
    WALL_TIME_LIMIT = -5
    OVERDETERMINED = -10
    INVALID_PROBLEM = -11
    INVALID_OPTION = -12
    NOT_FINITE = -13
    INACCURATE = -20
    OUT_OF_MEMORY = -102
    BROKE_DOWN = -199

    @property
    def message(self) -> str:
        """The meaning, in plain words."""
        return _core.Solver.message(self)
