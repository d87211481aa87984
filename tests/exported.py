"""Compiles and runs exported C."""

import ctypes
import shutil
import subprocess

import arbelos as ab
import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-ffp-contract=off"]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def build(compiler, *args):
    done = subprocess.run([tool(compiler), *STRICT, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


def output(folder, text, *args, compiler="gcc"):
    """What a program prints."""
    is_cpp = compiler.endswith("++")
    main = folder / ("main.cpp" if is_cpp else "main.c")
    main.write_text(text)
    standard = "-std=c++20" if is_cpp else "-std=c99"
    build(compiler, standard, main, *args, "-lm", "-o", folder / "main")
    return subprocess.run([folder / "main"], capture_output=True, text=True, check=True).stdout


class Exported:
    """A function of arrays to arrays, through its C code. A failure raises `ArithmeticError`."""

    def __init__(self, func, args, folder, real=np.float64):
        def flat(*args):
            return tuple(ab.tree.leaves(func(*args)))

        self.real, self.outputs = real, ab.compile(flat)(*args)
        header, source = ab.codegen(flat, args, float_type=real, output_dir=folder)
        self.text = header.read_text() + source.read_text()
        (folder / "size.c").write_text('#include "flat.h"\nint size = sizeof(flat_work_t);\n')
        if shutil.which("clang"):
            build("clang", "-std=c99", "-fsyntax-only", source)
        library = folder / "flat.so"
        build(
            "gcc",
            "-std=c99",
            "-O1",
            "-shared",
            "-fPIC",
            source,
            folder / "size.c",
            "-lm",
            "-o",
            library,
        )
        self.library = ctypes.CDLL(library)

    def struct(self, values):
        def member(x):
            kinds = {"f": self.real, "b": bool}
            kind = np.int32 if x.dtype == np.int64 else kinds.get(x.dtype.kind, x.dtype)
            return "", kind, x.shape

        return np.zeros(1, np.dtype([member(np.asarray(x)) for x in values], align=True))

    def __call__(self, *args):
        arg, res = self.struct(args), self.struct(self.outputs)
        for name, value in zip(arg.dtype.names, args, strict=True):
            arg[name] = value
        # Nothing may rely on what the results and the work space hold.
        work = np.full(ctypes.c_int.in_dll(self.library, "size").value, 0x55, np.uint8)
        res.view(np.uint8)[:] = 0x55
        status = self.library.flat_step(*(ctypes.c_void_p(x.ctypes.data) for x in (arg, res, work)))
        if status:
            raise ArithmeticError(status)
        return [res[name][0] for name in res.dtype.names]
