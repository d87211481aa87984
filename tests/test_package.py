"""The package as it is installed: its stubs, and what importing it costs."""

import subprocess
import sys
from pathlib import Path
from types import FunctionType

import arbelos as ab
import matplotlib
import pytest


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


def test_a_theme_sets_matplotlibs_colours():
    with matplotlib.rc_context():
        ab.set_theme("dark")
        assert matplotlib.rcParams["axes.facecolor"] == ab.theme.color_schemes["dark"]["background"]
    with pytest.raises(KeyError, match="light, dark"):
        ab.set_theme("sepia")


def test_a_function_is_cut_from_generated_c_for_a_notebook(tmp_path):
    options = {"return_names": ["y"], "output_dir": tmp_path, "options": {"verbose": False}}
    _, source = ab.codegen(lambda x: x * x, (1.0,), name="square", debug=True, **options)
    text = ab.docs.utils.extract_c_function(source, "square_step", show=False)
    assert text.startswith("int square_step(") and text.endswith("return 0;\n}")
    assert ab.docs.utils.extract_c_function(source, "step", show=False) is None
    assert ab.docs.utils.display_text("x;", show=False) == "```c\nx;\n```"


def test_archimedes_spellings_reach_the_same_functions():
    from arbelos.discretize import discretize

    assert discretize is ab.discretize is ab.simulate.discretize
    assert ab.tree.flatten(x=(1, 2))[0] == ab.tree.flatten(tree=(1, 2))[0] == [1, 2]
