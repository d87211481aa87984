"""The solvers that every test of a nonlinear program runs on, and the option `--cuda`."""

import ctypes.util
import importlib.util
from pathlib import Path

import arbelos as ab
import pytest
from arbelos._parameters import Parameters


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run every function and scene on the GPU")
    parser.addoption("--share", type=int, default=1, help="run one in so many of the tests")


@pytest.fixture(autouse=True)
def default_device(request, monkeypatch):
    """A scene is compared with functions, so those stay on the CPU beside it."""
    if request.config.getoption("--cuda"):
        init = (ab.Scene if "scene" in request.module.__name__ else Parameters).__init__
        monkeypatch.setattr(init, "__defaults__", (*init.__defaults__[:-1], "cuda"))


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("--share")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except ab.DeviceError as error:
        if item.config.getoption("--cuda") and "no GPU form" in str(error):
            pytest.skip(str(error).partition("\n")[0])
        raise


@pytest.fixture(params=["embedded", "casadi's libipopt", "the system's libipopt"])
def method(request, monkeypatch):
    monkeypatch.delenv("ARBELOS_IPOPT", raising=False)
    if request.param == "embedded":
        return "ipopt"
    if request.param == "casadi's libipopt":
        folder = Path(importlib.util.find_spec("casadi").origin).parent
        monkeypatch.setenv("ARBELOS_IPOPT", str(folder / "libipopt.so.3"))
    elif not ctypes.util.find_library("ipopt"):
        pytest.skip("the system has no libipopt")
    return "libipopt"
