"""The quadrotor's predictive controller, exported in single precision and flown on a Cortex-M4.

It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import arbelos as ab
import board
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from quadrotor import State, Vector
from quadrotor_mpc import HOVERING, PLANT, PROBLEM, START, STEPS, control, fly


def plant(x: State, thrusts: Vector) -> State:
    return PLANT.step(x, thrusts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--steps", type=int, default=STEPS - 1, choices=range(1, STEPS), metavar="N"
    )
    steps, target = parser.parse_args().steps, np.zeros(3)

    with tempfile.TemporaryDirectory() as folder:
        examples = {control: (PROBLEM.solve().state, START, target), plant: (START, HOVERING)}
        sources = [ab.codegen(f, args, output_dir=folder)[1] for f, args in examples.items()]
        Path(folder, "steps.h").write_text(f"#define STEPS {steps}\n")
        done = board.run(Path(folder), "fly_main.c", sources, "-Os")
    ticks, statuses, *position = done.reports.reshape(steps, 5).T
    millions = ticks * board.INSTRUCTIONS_PER_TICK / 1e6
    error = np.abs(np.transpose(position) - fly(START, target)[0].pose.position[1:][:steps]).max()
    print(f"Flash: {done.flash:,} bytes, with libm, the first plan and the simulated craft.")
    print(f"RAM: {done.ram:,} bytes, and {done.stack:,} of stack in the controller.")
    print(
        f"Instructions per step: {millions.mean():.1f} million, and at most {millions.max():.1f}."
    )
    print(f"Over {steps} steps, the chip's flight is within {error * 1e3:.2f} mm of Python's.")
    assert not statuses.any() and error < 0.01


if __name__ == "__main__":
    main()
