"""From noisy data to deployed code: a motor learns to hold an arm upright.

The arm is identified while it hangs. An LQR and an EKF are designed on that model, and exported as
C and as an FMU. Each of the three controllers then balances the true arm.
"""

import argparse
import contextlib
import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import arbelos as ab
import fmpy.simulation
import matplotlib.figure
import numpy as np
import scipy.linalg
from arbelos.observers import ExtendedKalmanFilter
from arbelos.sysid import PEMObjective, Timeseries, pem
from numpy.typing import NDArray

Vector = NDArray[np.float64]
# Takes each measured angle in turn, and gives the voltage to apply.
Controller = Callable[[float], float]

DT, NOISE, MAX_VOLTS, UPRIGHT = 0.01, 0.005, 12.0, np.array([np.pi, 0.0])


@ab.struct
class Arm:
    weight: float
    friction: float
    motor: float


def rates(t: float, x: Vector, volts: Vector, arm: Arm) -> Vector:
    return np.hstack([x[1], arm.motor * volts - arm.weight * np.sin(x[0]) - arm.friction * x[1]])


def encoder(t: float, x: Vector, volts: Vector, arm: Arm) -> Vector:
    return x[:1]


TRUTH, GUESS = Arm(29.4, 0.8, 2.2), Arm(20.0, 2.0, 1.0)
advance = ab.discretize(rates, DT)
EKF = ExtendedKalmanFilter(advance, encoder, np.diag([1e-8, 1e-4]), NOISE**2 * np.eye(1))


def experiment(rng: np.random.Generator) -> Timeseries:
    """Ten seconds of random voltages on the hanging arm."""
    volts = rng.uniform(-6, 6, (50, 1)).repeat(20, axis=0)
    _, states = ab.scan(lambda x, u: (advance(0.0, x, u, TRUTH),) * 2, np.zeros(2), volts)
    angles = states.T[:1] + rng.normal(0, NOISE, len(volts))
    return Timeseries(DT * np.arange(1, len(volts) + 1), volts.T, angles)


@ab.struct
class Design:
    arm: Arm
    gain: Vector


@ab.compile
def design(arm: Arm) -> Design:
    """The LQR for the arm, linearised where it stands upright."""
    A, B = ab.jac(advance, (1, 2))(0.0, UPRIGHT, np.zeros(1), arm)
    Q, R = np.diag([200.0, 1.0]), np.eye(1)
    cost = scipy.linalg.solve_discrete_are(A, B, Q, R)
    return Design(arm, np.linalg.solve(R + B.T @ cost @ B, B.T @ cost @ A)[0])


@ab.struct
class Memory:
    estimate: Vector
    covariance: Vector
    volts: float


START = Memory(UPRIGHT, np.diag([0.1, 0.1]), 0.0)


@ab.compile
def control(memory: Memory, angle: float, tuning: Design) -> Memory:
    """One sample of the controller. The new memory holds the voltage to apply."""
    args = memory.volts, tuning.arm
    x, P, _ = EKF.step(0.0, memory.estimate, angle, memory.covariance, args)
    return Memory(x, P, np.clip(-tuning.gain @ (x - UPRIGHT), -MAX_VOLTS, MAX_VOLTS))


def in_python(tuning: Design) -> Controller:
    memory = START

    def controller(angle: float) -> float:
        nonlocal memory
        memory = control(memory, angle, tuning)
        return memory.volts

    return controller


# What firmware would add to the generated code.
FIRMWARE = """
#include "control.h"
static control_arg_t arg; static control_res_t res; static control_work_t work;
void start(void) { control_init(&arg, &res, &work); }
float sample(float angle) {
    arg.angle = angle;
    if (control_step(&arg, &res, &work) != 0) return 0;
    arg.memory = res.new_memory;
    return arg.memory.volts;
}
"""


def in_c(tuning: Design, folder: Path) -> Controller:
    """In single precision, as on a microcontroller."""
    examples = START, 0.0, tuning
    _, source = ab.codegen(control, examples, return_names=["new_memory"], output_dir=folder)
    with tempfile.TemporaryDirectory() as scratch:
        shared = f"{scratch}/control.so"
        command = ["cc", "-O2", "-shared", "-fPIC", "-I", folder, source, "-x", "c", "-", "-lm"]
        subprocess.run([*command, "-o", shared], input=FIRMWARE, text=True, check=True)
        library = ctypes.CDLL(shared)
    library.sample.argtypes, library.sample.restype = [ctypes.c_float], ctypes.c_float
    library.start()
    return library.sample


@contextlib.contextmanager
def in_fmu(tuning: Design, folder: Path) -> Iterator[Controller]:
    def update(t: float, memory: Memory, angle: float, tuning: Design) -> Memory:
        return control(memory, angle, tuning)

    def volts(*args: Any) -> float:
        return update(*args).volts

    path = ab.export_fmu(update, folder / "control.fmu", START, 0.0, tuning, output=volts, dt=DT)
    description, samples = fmpy.read_model_description(path), 0
    variables = {each.name: [each.valueReference] for each in description.modelVariables}

    def controller(angle: float) -> float:
        nonlocal samples
        unit.setFloat64(variables["u"], [angle])
        found = unit.getFloat64(variables["y"])[0]
        unit.doStep(samples * DT, DT)
        samples += 1
        return found

    with tempfile.TemporaryDirectory() as scratch:
        unit = fmpy.simulation.instantiate_fmu(fmpy.extract(path, scratch), description)
        unit.enterInitializationMode()
        unit.exitInitializationMode()
        yield controller
        unit.terminate()
        unit.freeInstance()


def balance(controller: Controller, noise: Vector) -> Vector:
    """The tilt and the voltage at each sample, as the true arm starts 20° from upright."""
    x, log = UPRIGHT + np.deg2rad([20, 0]), []
    for error in noise:
        volts = controller(x[0] + error)
        log.append([np.rad2deg(x[0] - np.pi), volts])
        x = ab.odeint(rates, (0, DT), x, "tsit45", rtol=1e-10, atol=1e-10, args=(volts, TRUTH))
    return np.transpose(log)


def plot(data: Timeseries, arm: Arm, runs: dict[str, Vector], path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(9, 5.5), layout="constrained")
    (fitted, tilts), (gaps, voltages) = figure.subplots(2, 2)
    # A filter that ignores every measurement simulates the model.
    blind = PEMObjective(EKF.replace(missing=lambda y: True), data, np.eye(2))
    fitted.plot(data.ts[::8], data.ys[0, ::8], "k.", markersize=3, label="measured")
    for name, model, style in ("first guess", GUESS, "C7:"), ("identified", arm, "C0"):
        fitted.plot(data.ts, blind.forward(np.zeros(2), model)["x_hat"][0], style, label=name)
    fitted.set(title="The hanging arm", xlabel="time (s)", ylabel="angle (rad)")
    times = DT * np.arange(runs["Python"].shape[1])
    for (name, run), style in zip(runs.items(), ["C0", "C1--", "C2:"], strict=True):
        tilts.plot(times, run[0], style, label=name)
        voltages.plot(times, run[1], style, linewidth=1)
        if name != "Python":
            gap = np.maximum(np.abs(run[1] - runs["Python"][1]), 1e-16)
            gaps.semilogy(times, gap, style[:2], linewidth=1, label=name)
    tilts.set(title="Balancing", xlabel="time (s)", ylabel="tilt (°)")
    voltages.set(title="The motor", xlabel="time (s)", ylabel="volts")
    gaps.set(title="Difference from Python", xlabel="time (s)", ylabel="volts")
    for axes in fitted, tilts, gaps:
        axes.legend(fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/servo.png"))
    path, rng = parser.parse_args().plot, np.random.default_rng(0)
    path.parent.mkdir(parents=True, exist_ok=True)

    data = experiment(rng)
    fit = pem(EKF, data, GUESS, x0=np.zeros(2), bounds=(0, None), P0=1e-4 * np.eye(2))
    assert fit.success, fit.message
    for name, exact in vars(TRUTH).items():
        print(f"{name:10}{getattr(fit.p, name):7.3f}   (truly {exact})")
        assert np.isclose(getattr(fit.p, name), exact, rtol=0.03)

    tuning, noise = design(fit.p), rng.normal(0, NOISE, 200)
    with in_fmu(tuning, path.parent) as unit:
        controllers = {"Python": in_python(tuning), "C": in_c(tuning, path.parent), "FMU": unit}
        runs = {name: balance(controller, noise) for name, controller in controllers.items()}
    tilt = np.abs(runs["Python"][0, 100:]).max()
    print(f"after a second, the arm stays within {tilt:.2f}° of upright")
    assert tilt < 1
    for name, limit in ("C", 1e-3), ("FMU", 1e-9):
        gap = np.abs(runs[name][1] - runs["Python"][1]).max()
        print(f"the {name} controller is within {gap:.0e} V of Python's")
        assert gap < limit
    plot(data, fit.p, runs, path)
    print(f"saved {path}, and control.c and control.fmu beside it")


if __name__ == "__main__":
    main()
