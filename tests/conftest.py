"""The solvers that every test of a nonlinear program runs on."""

import ctypes.util
import importlib.util
from pathlib import Path

import pytest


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
