"""Runs every benchmark, each in its own process, and prints the table of docs/performance.md."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

SCRIPTS: tuple[str, ...] = "calls", "jacobian", "first_call", "arrays", "linear_algebra", "exports"
SCRIPTS += "ordinary", "formulas", "simulation", "programming", "cops", "roots", "quadratic"
SCRIPTS += "meshes", "scenes", "travel", "sizes", "loops", "functions", "whole_programs"
SCRIPTS += "estimation", "signals_and_matrices", "control"
PEERS: tuple[str, ...] = "numpy", "jax", "casadi", "archimedes", "numba", "diffrax", "sympy"
PEERS += "wrenfold", "clarabel", "osqp", "cvxopt", "pyamg"

if __name__ == "__main__":
    print(f"{os.cpu_count()} cores;", ", ".join(f"{name} {version(name)}" for name in PEERS))
    print(
        "\n| Work | Arbelos | Peer | Ratio | Target |\n| --- | --- | --- | --- | --- |", flush=True
    )
    for name in SCRIPTS:
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
