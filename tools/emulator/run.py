"""Runs a command with an emulated CUDA GPU: `run.py 12|13 [--backwards] command...`.

The number chooses the NVRTC from PyPI that checks each kernel. With `--backwards` the threads run
from the last to the first. It takes a C++ compiler, on x86-64 Linux.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def main(version: str, *command: str) -> int:
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    found = [path for root in roots for path in Path(root).glob(f"*/lib/libnvrtc.so.{version}")]
    if not found:
        sys.exit(f"NVRTC {version} is not installed. The extra `dev` has it.")
    with tempfile.TemporaryDirectory() as folder:
        library, header = f"{folder}/emulator.so", f'-DDEVICE_HEADER="{HERE / "device.h"}"'
        flags = "-std=c++17", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", header
        subprocess.run(["c++", *flags, HERE / "driver.cpp", "-o", library], check=True)
        settings = {"ARBELOS_CUDA_DRIVER": library, "ARBELOS_NVRTC": library}
        settings |= {"EMULATOR_NVRTC": str(found[0]), "EMULATOR_FOLDER": folder}
        # What the emulator compiles is of no use to a GPU.
        settings["ARBELOS_CACHE_DIR"] = folder
        if command[0] == "--backwards":
            command, settings["EMULATOR_BACKWARDS"] = command[1:], "1"
        return subprocess.run(command, env=os.environ | settings, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
