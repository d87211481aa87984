"""The package as it is installed: its stubs, and what importing it costs."""

import subprocess
import sys
from pathlib import Path
from types import FunctionType

import arbelos as ab


def run(*arguments):
    command = [sys.executable, *arguments]
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def test_the_stub_matches_the_native_module(tmp_path):
    # The stub's `__getattr__` stands for the methods that Python adds to the native class.
    members = vars(ab.TracedArray).items()
    added = [name for name, each in members if isinstance(each, FunctionType | property)]
    allowed = tmp_path / "allowed"
    allowed.write_text(f"arbelos._core.TracedArray.({'|'.join(added)})")
    options = "--allowlist", allowed, "--mypy-config-file", "pyproject.toml"
    result = run("-m", "mypy.stubtest", "arbelos._core", *options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_compiling_loads_no_heavy_dependency():
    program = """
import sys, arbelos as ab
ab.grad(lambda x: x * x)(1.0)
print(sorted({"scipy", "pydantic", "sympy"} & sys.modules.keys()))
"""
    assert run("-c", program).stdout == "[]\n"


def test_every_public_name_exists():
    for module in (ab, ab.tree, ab.error):
        assert all(hasattr(module, name) for name in module.__all__)
        assert not hasattr(module, "absent")
