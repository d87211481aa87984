"""Draws the README's chart from the table in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.figure

DOCS = Path(__file__).parents[1] / "docs"
# How a row of the table starts, and its label.
SHOWN = {
    "First call of the RK4 Jacobian": "First call of a Jacobian · JAX",
    "Building Lukšan-Vlček,": "Building a program of 10,000 variables · CasADi",
    "Cached call of the quadrotor": "A call on nested structs · Archimedes",
    "10,000 trajectories": "10,000 trajectories · diffrax",
    "Assembly of 100,000 tetrahedra, projection `none`": "Hessian of 100,000 tetrahedra · JAX",
    "The same through `vmap`": "Jacobians at 10,000 points · JAX",
    "Robertson": "A stiff equation · CVODES",
    "PCG to": "Conjugate gradients · SciPy",
    "Whole solves on the embedded": "Whole nonlinear programs · CasADi",
    "Those six, geometric mean": "Optimal control · Fatrop",
    "Nonlinear 5-point stencil": "A stencil on a million points · parallel Numba",
    "Exported Kalman step": "A Kalman filter as C · CasADi's C",
}


def ratio(start: str, table: str) -> float:
    (found,) = re.findall(rf"^\| {re.escape(start)}.*\| ([\d.]+)× as fast", table, re.MULTILINE)
    return float(found)


if __name__ == "__main__":
    table = (DOCS / "performance.md").read_text()
    ratios, labels = zip(*sorted((ratio(k, table), SHOWN[k]) for k in SHOWN), strict=True)
    figure = matplotlib.figure.Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(labels, [x - 1 for x in ratios], left=1, color="#2a6f97")
    for bar, x in zip(bars, ratios, strict=True):
        axes.text(1.08 * max(x, 1), bar.get_center()[1], f"{x:g}×", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.5, 2 * max(ratios)), xlabel="times as fast as the peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "pictures" / "speed.png", dpi=110)
