"""Builds firmware for a Cortex-M4, and runs it under QEMU."""

import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

HERE = Path(__file__).parent
FLAGS = """-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -std=c99 -ffp-contract=off
-Wall -Wextra -Werror -pedantic -Wdouble-promotion -fstack-usage -nostartfiles --specs=nano.specs"""
# Under `-icount shift=0` an instruction takes a nanosecond, and the board's clock ticks at 25 MHz.
EMULATOR = """qemu-system-arm -M mps2-an386 -display none -icount shift=0 -kernel a.out
-chardev stdio,id=host -semihosting-config enable=on,chardev=host"""
INSTRUCTIONS_PER_TICK = 40


class Run(NamedTuple):
    """The sizes are in bytes. `stack` is the sum of the frames of the first source's functions."""

    flash: int
    ram: int
    stack: int
    reports: Any


def run(folder: Path, main: str, sources: list[Path], level: str) -> Run:
    def output(*command: Any) -> str:
        options: dict[str, Any] = {"cwd": folder, "text": True, "timeout": 600}
        return str(subprocess.check_output(command, stdin=subprocess.DEVNULL, **options))

    options = *FLAGS.split(), level, "-I.", "-T", HERE / "board.ld"
    output("arm-none-eabi-gcc", *options, *sources, HERE / main, "-lm")
    code, data, zeros = map(int, output("arm-none-eabi-size", "a.out").splitlines()[1].split()[:3])
    frames = next(folder.glob(f"*{sources[0].stem}.su")).read_text().splitlines()
    reports = np.frombuffer(bytes.fromhex(output(*EMULATOR.split())), ">f4")
    return Run(code + data, data + zeros, sum(int(line.split()[-2]) for line in frames), reports)
