"""The arguments of a `ControlProblem` as CasADi's nonlinear program, laid out in stages for Fatrop.

A free parameter becomes a constant state, and the excess over a soft bound a further control.
"""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arbelos as ab
import casadi as ca
import numpy as np

INF = np.inf
# NumPy's functions of a symbol give symbols.
ca.GlobalOptions.setNumpyMode(-1)


def column(value: Any) -> Any:
    return ca.vertcat(*value) if isinstance(value, list) else value


class Row:
    """Stands for a table of parameters, of which a stage reads its own row."""

    def __init__(self, row: Any) -> None:
        self.row = row

    def __getitem__(self, index: tuple[int, int]) -> Any:
        return self.row[index[1]]


def stage_function(problem: dict[str, Any], prefix: str, soft: list[int]) -> ca.Function:
    """The cost, the constraints and the next state, from a state, controls and parameters."""
    p, is_last = problem.get("p"), bool(prefix)
    x = ca.SX.sym("x", np.size(getattr(problem["x0"], "value", problem["x0"])))
    u, excess = ca.SX.sym("u", 0 if is_last else len(problem["u0"])), ca.SX.sym("e", len(soft))
    free = ca.SX.sym("free", int(isinstance(p, ab.Free)))
    row = ca.SX.sym("row", p.shape[1] if isinstance(p, np.ndarray) else 0)
    given = free if free.numel() else Row(row)

    def call(name: str) -> Any:
        args = (x, given) if is_last else (0, x, u, given)
        return column(problem[prefix + name](*args)) if prefix + name in problem else ca.SX(0, 1)

    cost, rows = ca.sum1(call("cost")) + ca.sumsqr(call("residuals")) / 2, call("constr")
    if soft:
        prices = problem["x_bounds"]
        cost += prices.l1 * ca.sum1(excess) + prices.l2 * ca.sumsqr(excess) / 2
        rows = ca.vertcat(rows, x[soft] - excess)
    inputs = [ca.vertcat(x, free), ca.vertcat(u, excess), row]
    return ca.Function(prefix + "stage", inputs, [cost, rows, ca.vertcat(call("dynamics"), free)])


def program(problem: dict[str, Any], guess: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The symbolic program, and the numbers that a call of its solver takes."""
    count, x0, p = problem["horizon"], problem["x0"], problem.get("p")
    x0 = x0 if isinstance(x0, ab.Free) else ab.Free(x0, x0, x0)
    nx, nu, limits = len(x0.value), len(problem["u0"]), problem.get("x_bounds", (-INF, INF))
    soft, ceiling = [], np.zeros(0)
    if isinstance(limits, ab.Soft):
        soft = np.flatnonzero(np.isfinite(limits.upper)).tolist()
        ceiling, limits = np.array(limits.upper)[soft], (-INF, INF)
    free = (
        np.array([[p.value], [p.lower], [p.upper]]) if isinstance(p, ab.Free) else np.zeros((3, 0))
    )
    xs, us = guess or (x0.value, problem["u0"])
    xs, us = np.broadcast_to(xs, (count + 1, nx)), np.broadcast_to(us, (count, nu))

    def spread(pair: Any, size: int) -> Any:
        return np.array([np.broadcast_to(side, size) for side in pair], float)

    def unknowns(start: Any, pair: Any) -> Any:
        return np.vstack([start, spread(pair, len(start))])

    functions = [stage_function(problem, prefix, soft) for prefix in ("", "terminal_")]
    states = [ca.MX.sym(f"x{k}", nx + free.shape[1]) for k in range(count + 1)]
    symbols, numbers, rows, levels, total = [], [], [], [], 0
    for k, state in enumerate(states):
        is_last = k == count
        control = ca.MX.sym(f"u{k}", nu * (not is_last) + len(soft))
        row = p[k] if isinstance(p, np.ndarray) else np.zeros(0)
        cost, constr, following = functions[is_last](state, control, row)
        symbols += [state, control]
        total += cost
        numbers += [unknowns(xs[k], limits if k else (-INF, INF))]
        numbers += [unknowns(free[0], (-INF, INF) if k else free[1:])]
        numbers += [] if is_last else [unknowns(us[k], problem["u_bounds"])]
        numbers += [unknowns(np.zeros(len(soft)), (0, INF))]
        if not is_last:
            rows.append(states[k + 1] - following)
            levels.append(np.zeros((2, state.numel())))
        if k == 0:
            rows.append(state[:nx])
            levels.append(spread((x0.lower, x0.upper), nx))
        pair = problem.get("terminal_bounds" if is_last else "constr_bounds", (0, 0))
        rows.append(constr)
        levels.append(spread(pair, constr.numel() - len(soft)))
        levels.append(spread((-INF, ceiling if k else 1e3 * ceiling), len(soft)))
    (start, lbx, ubx), (lbg, ubg) = np.hstack(numbers), np.hstack(levels)
    nlp = {"x": ca.vertcat(*symbols), "f": total, "g": ca.vertcat(*rows)}
    return nlp, {"x0": start, "lbx": lbx, "ubx": ubx, "lbg": lbg, "ubg": ubg}


def solver(name: str, nlp: dict[str, Any], numbers: dict[str, Any], folder: Path | None) -> Any:
    """Fatrop or Ipopt. With a folder, its functions are compiled there as C."""
    own = {"print_level": 0, "tol": 1e-8, "max_iter": 500}
    options = {"print_time": False, name: own | ({"sb": "yes"} if name == "ipopt" else {})}
    if name == "fatrop":
        equality = (numbers["lbg"] == numbers["ubg"]).tolist()
        options |= {"structure_detection": "auto", "equality": equality}
    if folder is None:
        return ca.nlpsol(name, name, nlp, options | {"expand": True})
    plain, source = ca.nlpsol(name, name, nlp, options), ca.CodeGenerator("peer.c")
    for function in [plain.oracle(), *map(plain.get_function, plain.get_function())]:
        source.add(function)
    source.generate(f"{folder}/")
    flags = ["-O2", "-march=native", "-shared", "-fPIC"]
    subprocess.check_call(["gcc", *flags, "peer.c", "-o", "peer.so", "-lm"], cwd=folder)
    return ca.nlpsol(name, name, str(folder / "peer.so"), options)


def buffered(solver: Any, numbers: dict[str, Any]) -> Callable[[], float]:
    """A call of the solver that converts no argument, and returns the objective."""
    (buffer, run), objective = solver.buffer(), np.zeros(1)
    arrays = {name: np.ascontiguousarray(values) for name, values in numbers.items()}
    for name, values in arrays.items():
        buffer.set_arg(solver.index_in(name), memoryview(values))
    buffer.set_res(solver.index_out("f"), memoryview(objective))
    return lambda kept=(buffer, arrays): (run(), objective[0])[1]  # type: ignore[misc]
