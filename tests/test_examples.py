"""The examples run, and pass their own checks."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import meshio
import numpy as np
import pytest
from exported import tool

ROOT = Path(__file__).parents[1]
NIST = Path(os.environ.get("ARBELOS_NIST_DIR", ROOT.parent / "shared" / "data" / "nist"))
MESHES = Path(os.environ.get("ARBELOS_MESH_DIR", ROOT.parent / "shared" / "data" / "meshes"))


def run(example, *args):
    command = [sys.executable, ROOT / "examples" / example, *args]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("example", "words"),
    [
        ("quadrotor.py", "10,000 flights"),
        ("quadrotor_mpc.py", "from the target"),
        ("swing_up.py", "upright"),
        ("parking.py", "grip saves"),
        ("moving_horizon.py", "rate constant"),
        ("estimate_parameters.py", "standard errors"),
        ("kinetics.py", "standard errors"),
        ("aircraft.py", "autopilot.c"),
        ("servo.py", "control.fmu"),
    ],
)
def test_an_example_passes_its_checks_and_draws_its_plot(example, words, tmp_path):
    done = run(example, "--plot", tmp_path / "plot.png")
    assert done.returncode == 0, done.stderr
    assert words in done.stdout
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["soft_body.py", "--steps", "5"], "3,000 tetrahedra"),
        (["soft_body.py", "--steps", "3", MESHES / "bar-651.msh"], "651 tetrahedra"),
        (["soft_body.py", "--steps", "3", MESHES / "sphere1K.msh"], "6,851 tetrahedra"),
        (["cloth.py", "--steps", "12"], "largest strain"),
        (["contact.py"], "nothing intersects"),
        (["cantilever.py"], "beam theory"),
        (["stiffness.py"], "the fit gives"),
        (["rest_shape.py"], "it is level"),
    ],
)
def test_a_mesh_example_passes_its_checks_and_saves_its_frames(args, words, tmp_path):
    if isinstance(args[-1], Path) and not args[-1].exists():
        pytest.skip(f"there is no {args[-1]}")
    done = run(f"meshes/{args[0]}", *args[1:], "--plot", tmp_path / "plot.png")
    assert done.returncode == 0, done.stderr
    assert words in done.stdout and "over 0 pairs" not in done.stdout
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    if "frames" in done.stdout:
        first, last = (meshio.read(tmp_path / "plot" / f"000{k}.vtu").points for k in (0, 3))
        assert last[:, 2].mean() < first[:, 2].mean()


def test_the_ricci_kernel_matches_a_closed_form():
    done = run("ricci_kernel.py")
    assert done.returncode == 0, done.stderr
    assert "of the closed form" in done.stdout


def test_a_controller_gives_pythons_torques_on_a_cortex_m4():
    tool("arm-none-eabi-gcc"), tool("qemu-system-arm")
    done = run("cortex_m4/balance.py")
    assert done.returncode == 0, done.stderr
    assert "Flash" in done.stdout and "RAM" in done.stdout


def test_a_predictive_controller_flies_the_quadrotor_on_a_cortex_m4():
    tool("arm-none-eabi-gcc"), tool("qemu-system-arm")
    done = run("cortex_m4/fly.py", "--steps", "5")
    assert done.returncode == 0, done.stderr
    assert "Instructions per step" in done.stdout


def problem_file(path, model):
    x = np.linspace(0, 5, 30)
    data = "\n".join(f"{y:.17e} {x:.17e}" for x, y in zip(x, 3 * np.exp(-x / 2), strict=True))
    path.write_text(
        f"Model:\n y = {model} + e\n b1 = 1 2 3.0 0\n b2 = 1 2 0.5 0\nData: y x\n{data}"
    )
    return path


def test_a_fit_finds_the_parameters_that_made_the_data(tmp_path):
    path = problem_file(tmp_path / "decay.dat", "b1*exp[-b2*x]")
    done = run("nist_fit.py", path, "--plot", tmp_path / "plot.png")
    assert done.returncode == 0, done.stderr
    assert "to 11.0 digits" in done.stdout


def test_a_model_that_is_no_formula_is_refused(tmp_path):
    done = run("nist_fit.py", problem_file(tmp_path / "bad.dat", "print(b1)"))
    assert done.returncode == 1
    assert "not understood: print" in done.stderr


@pytest.mark.parametrize("path", sorted(NIST.glob("*.dat")), ids=lambda path: path.stem)
def test_nist_problems_reach_six_certified_digits_from_both_starts(path):
    problem = runpy.run_path(ROOT / "examples" / "nist_fit.py")["Problem"].read(path)
    assert min(map(problem.digits, problem.fit())) >= 6
