"""FMUs, validated and simulated by FMPy, against closed forms and the model in Python."""

import contextlib
import ctypes
import zipfile
from pathlib import Path

import arbelos as ab
import fmpy
import numpy as np
import pytest
from exported import build
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose
from scipy.linalg import expm

BOTH = pytest.mark.parametrize("kind", ["ModelExchange", "CoSimulation"])


@pytest.fixture(autouse=True, scope="module")
def quick_compiler(tmp_path_factory):
    """Every warning is an error here. Optimising would take most of the time."""
    script = tmp_path_factory.mktemp("compiler") / "cc"
    script.write_text('#!/bin/sh\nexec cc "$@" -O0 -pipe -Wall -Wextra -pedantic -Werror\n')
    script.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", str(script))
        yield


class Unit:
    """An FMU that has passed FMPy's validation."""

    def __init__(self, folder, dynamics, *args, **kwargs):
        self.path = str(ab.export_fmu(dynamics, folder / "Model.fmu", *args, **kwargs))
        assert validate_fmu(self.path) == []
        self.folder = fmpy.extract(self.path, folder / "unzipped")
        self.description = fmpy.read_model_description(self.path, validate=False)
        self.variables = {x.name: x for x in self.description.modelVariables}
        self.log = []

    def note(self, environment, status, category, message):
        self.log.append(message.decode())

    def simulate(self, kind, stop, interval, **kwargs):
        return fmpy.simulate_fmu(
            self.folder,
            model_description=self.description,
            fmi_type=kind,
            stop_time=stop,
            output_interval=interval,
            relative_tolerance=1e-8,
            record_events=False,
            logger=self.note,
            **kwargs,
        )

    @contextlib.contextmanager
    def started(self, kind="CoSimulation", start=0.0):
        fmu = fmpy.instantiate_fmu(self.folder, self.description, kind, logger=self.note)
        fmu.enterInitializationMode(startTime=start)
        fmu.exitInitializationMode()
        yield fmu
        fmu.freeInstance()

    def references(self, *names):
        return [self.variables[name].valueReference for name in names]

    def get(self, fmu, name):
        x = self.variables[name]
        size = int(np.prod(x.shape))
        return np.reshape(getattr(fmu, f"get{x.type}")([x.valueReference], size), x.shape)

    def set(self, fmu, name, value):
        getattr(fmu, f"set{self.variables[name].type}")(self.references(name), np.ravel(value))

    def needs(self, unknowns):
        return {x.variable.name: {y.name for y in x.dependencies} for x in unknowns}

    @contextlib.contextmanager
    def fails(self, words, status=3):
        with pytest.raises(FMICallException) as caught:
            yield
        assert caught.value.status == status and words in self.log[-1]


@ab.struct
class Body:
    pos: np.ndarray = ab.field(metadata={"unit": "m", "description": "<A & B>", "nominal": 0.5})
    vel: np.ndarray


@ab.struct
class Mount:
    stiffness: np.ndarray
    damping: float
    power: float = 2.0


def spring(t, x, u, p):
    assert p.damping >= 0
    return Body(x.vel, u["force"] - p.stiffness @ x.pos - p.damping * x.vel)


@ab.compile
def sensors(t, x, u, p):
    return {"pos": x.pos, "load": u["force"][0] + x.vel[1] ** p.power, "root": np.sqrt(2 - t)}


X0 = Body(np.array([1, 0]), np.array([0.0, -1.0]))
K = np.array([[40.0, -10.0], [-5.0, 20.0]])
MOUNTED = X0, {"force": np.zeros(2)}, Mount(K, 1)


def exact(t, x=(1, 0, 0, -1), force=(0, 0), damping=1.0):
    rates = np.zeros((5, 5))
    rates[:2, 2:4], rates[2:4] = np.eye(2), np.c_[-K, -damping * np.eye(2), force]
    return (expm(rates * t) @ [*x, 1])[:4]


@pytest.fixture(scope="module")
def mounted(tmp_path_factory, quick_compiler):
    return Unit(tmp_path_factory.mktemp("fmu"), spring, *MOUNTED, output=sensors)


@BOTH
@pytest.mark.parametrize("interval", [0.01, 1.5])
def test_a_linear_model_follows_its_exponential_at_any_step(mounted, kind, interval):
    starts = {"p.damping": 0.5, "x.pos": [0, 2], "u.force": [3, 4]}
    result = mounted.simulate(kind, 1.5, interval, start_values=starts)
    expected = [exact(t, (0, 2, 0, -1), (3, 4), 0.5) for t in result["time"]]
    assert_allclose(result["y.pos"], np.array(expected)[:, :2], atol=2e-6)
    assert result["time"][-1] == 1.5


def test_the_description_has_the_trees_names_starts_and_dependencies(mounted):
    pos, stiffness = mounted.variables["x.pos"], mounted.variables["p.stiffness"]
    assert (pos.unit, pos.description, pos.nominal) == ("m", "<A & B>", "0.5")
    assert stiffness.shape == (2, 2) and stiffness.start == "40.0 -10.0 -5.0 20.0"
    assert stiffness.variability == "tunable" and mounted.variables["p.damping"].type == "Float64"
    needs = mounted.needs(mounted.description.outputs + mounted.description.derivatives)
    assert needs["y.pos"] == {"x.pos"} and needs["y.root"] == {"time"}
    assert needs["y.load"] == {"u.force", "x.vel", "p.power"}
    assert needs["der(x.vel)"] == {"x.pos", "x.vel", "u.force", "p.stiffness", "p.damping"}
    assert needs["der(x.pos)"] - {"p.damping"} == {"x.vel"}
    with mounted.started("ModelExchange") as fmu:
        nominals = (ctypes.c_double * 4)()
        fmu.getNominalsOfContinuousStates(nominals, 4)
        assert [*nominals] == [0.5, 0.5, 1, 1]


@BOTH
def test_partial_derivatives_are_those_of_the_formulas(mounted, kind):
    unknowns = mounted.references("der(x.vel)", "y.load")
    knowns = mounted.references("x.vel", "p.damping", "x.pos", "u.force")
    # The slope in `power` is NaN here, and must not reach the others.
    jacobian = np.r_[np.c_[-np.eye(2), [0, 1], -K, np.eye(2)], [[0, -2, 0, 0, 0, 1, 0]]]
    seed, weights = np.array([1.0, 2, 0, 4, 5, 6, 7]), np.array([1.0, -2, 3])
    with mounted.started(kind) as fmu:
        found = fmu.getDirectionalDerivative(unknowns, knowns, seed, 3)
        assert_allclose(found, jacobian @ seed)
        assert_allclose(fmu.getAdjointDerivative(unknowns, knowns, weights, 7), weights @ jacobian)
        found = fmu.getDirectionalDerivative(unknowns[:1], knowns[1:2], [2.0], 2)
        assert_allclose(found, [0, 2])
        with mounted.fails("y.load is not finite"):
            fmu.getDirectionalDerivative(unknowns, mounted.references("p.power"), [1.0], 3)


def test_instances_are_tuned_saved_and_reset_apart(mounted):
    with mounted.started() as first, mounted.started() as second:
        first.doStep(0, 0.5)
        data = first.serializeFMUState(state := first.getFMUState())
        mounted.set(first, "p.damping", 3.0)
        first.doStep(0.5, 0.5)
        assert_allclose(mounted.get(first, "y.pos"), exact(0.5, exact(0.5), damping=3)[:2], 1e-6)
        assert mounted.get(second, "y.pos").tolist() == [1, 0]
        second.setFMUState(copy := second.deserializeFMUState(data))
        first.setFMUState(state)
        for fmu, saved in (first, state), (second, copy):
            fmu.freeFMUState(saved)
            fmu.doStep(0.5, 0.5)
            assert_allclose(mounted.get(fmu, "y.pos"), exact(1)[:2], 1e-6)
        with mounted.fails("not a state of this FMU"):
            second.deserializeFMUState(data[::-1])
        first.reset()
        assert mounted.get(first, "x.vel").tolist() == [0, -1] and mounted.get(first, "time") == 0


def test_a_fault_is_logged_with_an_error_and_loses_no_state(mounted):
    with mounted.started() as fmu:
        mounted.set(fmu, "p.damping", -1.0)
        with mounted.fails("an assert or a raise"):
            fmu.doStep(0, 1)
        mounted.set(fmu, "p.damping", 1.0)
        for words, call in [
            ("not the present time", lambda: fmu.doStep(1, 1)),
            ("not positive", lambda: fmu.doStep(0, -1)),
            ("NaN", lambda: mounted.set(fmu, "p.damping", np.nan)),
            ("y.load cannot be used", lambda: mounted.set(fmu, "y.load", 1.0)),
            ("2 elements, not 3", lambda: mounted.set(fmu, "u.force", np.ones(3))),
            ("value reference 99", lambda: fmu.getFloat64([99])),
            ("another type", lambda: fmu.getInt32([0])),
            ("not allowed", fmu.exitInitializationMode),
        ]:
            with mounted.fails(words):
                call()
        fmu.doStep(0, 3)
        assert_allclose(mounted.get(fmu, "y.pos"), exact(3)[:2], 1e-5)
        with mounted.fails("y.root is not finite"):
            mounted.get(fmu, "y.root")
        fmu.setDebugLogging(True, ["logCalls"])
        fmu.terminate()
        assert mounted.log[-1].startswith("fmi3Terminate at t = 3")
    with mounted.started("ModelExchange") as fmu:
        fmu.enterContinuousTimeMode()
        mounted.set(fmu, "u.force", [np.inf, 0])
        with mounted.fails("der(x.vel) is not finite", status=2):
            fmu.getContinuousStateDerivatives((ctypes.c_double * 4)(), 4)


def tap(t, x, u, p):
    return np.where((t > 40) & (t < 40.05), 20.0, 0.0)


def test_a_pulse_is_never_stepped_over(tmp_path):
    edges = lambda t, x, u, p: [t - 40, t - 40.05]  # noqa: E731
    unit = Unit(tmp_path, tap, 0.0, indicators=edges)
    for kind in "ModelExchange", "CoSimulation":
        assert_allclose(unit.simulate(kind, 100, 100)["y"][-1], 1, 1e-5)
    with pytest.warns(UserWarning, match="cannot offer model exchange"):
        path = ab.export_fmu(tap, tmp_path / "blind.fmu", 0.0, binary=False)
    assert fmpy.read_model_description(path).modelExchange is None
    for options in {"interfaces": "model_exchange"}, {"method": "radau5"}:
        with pytest.raises(ab.CodegenError, match="switch"):
            ab.export_fmu(tap, tmp_path / "none.fmu", 0.0, **options)
    with pytest.raises(ab.CodegenError, match="switch"):
        relay = {"output": lambda t, x, u, p: x > 1, "interfaces": "model_exchange"}
        ab.export_fmu(lambda t, x, u, p: x, tmp_path / "none.fmu", 0.5, **relay)
    assert not (tmp_path / "none.fmu").exists()


def test_a_stiff_model_takes_long_steps(tmp_path):
    follow = lambda t, x, u, p: np.stack([1e10 * (np.sin(t) - x[0]), x[0]])  # noqa: E731
    unit = Unit(tmp_path, follow, np.ones(2), method="radau5")
    for interval in 0.1, 4 * np.pi:
        result = unit.simulate("CoSimulation", 4 * np.pi, interval)[1:]
        t = result["time"]
        assert_allclose(result["y"], np.c_[np.sin(t), 2 - np.cos(t)], atol=1e-7)


def test_a_large_model_is_integrated_to_its_tolerance(tmp_path):
    rates = np.linspace(-5, 0, 300)
    unit = Unit(tmp_path, lambda t, x, u, p: p * x + u * x**2, np.ones(300), 0.0, rates)
    assert_allclose(unit.simulate("CoSimulation", 2, 2)["y"][-1], np.exp(2 * rates), 1e-6)
    with unit.started() as fmu:
        unit.set(fmu, "u", 1e3)
        with unit.fails("collapsed"):
            fmu.doStep(0, 1)
        assert np.all(unit.get(fmu, "y") == 1)


@ab.struct
class Estimate:
    mean: np.ndarray
    covariance: np.ndarray
    count: int = 0


def update(t, x, u, p):
    """A step of an extended Kalman filter for a pendulum."""
    swing = lambda x: x + 0.1 * np.stack([x[1], -np.sin(x[0])])  # noqa: E731
    if not u["valid"]:
        return x
    slope, mean = ab.jac(swing)(x.mean), swing(x.mean)
    covariance = slope @ x.covariance @ slope.T + p * np.eye(2)
    gain = covariance[0] / (covariance[0, 0] + 0.1)
    mean = mean + gain * (u["angle"] - mean[0])
    return Estimate(mean, covariance - np.outer(gain, covariance[0]), x.count + 1)


def command(t, x, u, p):
    return {"torque": np.clip(-update(t, x, u, p).mean.sum(), -1, 1), "count": x.count, "at": t}


FILTER = Estimate(np.zeros(2), np.eye(2)), {"angle": 0.0, "valid": True}, 0.01


@pytest.fixture(scope="module")
def sampled(tmp_path_factory, quick_compiler):
    folder = tmp_path_factory.mktemp("fmu")
    return Unit(folder, update, *FILTER, output=command, dt=0.1, arrays=False)


def samples(count):
    x = FILTER[0]
    for k in range(count):
        u = {"angle": np.sin(k), "valid": k != 3}
        yield u, command(1 + 0.1 * k, x, u, 0.01)
        x = update(0, x, u, 0.01)


@pytest.mark.parametrize("parts", [1, 3])
def test_a_sampled_model_steps_at_its_own_period(sampled, parts):
    with sampled.started(start=1.0) as fmu:
        time, before = 1.0, None
        for u, y in samples(30):
            # What needs no input is there at once, and the rest is held until its input comes.
            assert sampled.get(fmu, "y.count") == y["count"]
            assert before is None or sampled.get(fmu, "y.torque") == before
            for name, value in u.items():
                sampled.set(fmu, f"u.{name}", value)
            before = sampled.get(fmu, "y.torque")
            assert_allclose([before, sampled.get(fmu, "y.at")], [y["torque"], y["at"]], 1e-12)
            for _ in range(parts):
                fmu.doStep(time, 0.1 / parts)
                time += 0.1 / parts
                if parts > 1 and _ == 0:
                    sampled.set(fmu, "u.angle", 99.0)
        fmu.doStep(time, 1.05)
        assert sampled.get(fmu, "y.count") == y["count"] + 11


def test_samples_are_time_events_in_model_exchange(sampled):
    with sampled.started("ModelExchange", 1.0) as fmu:
        for u, y in samples(6):
            for name, value in u.items():
                sampled.set(fmu, f"u.{name}", value)
            time = fmu.updateDiscreteStates()[-1]
            fmu.enterContinuousTimeMode()
            sampled.set(fmu, "u.angle", 99.0)
            fmu.setTime(time)
            assert_allclose([sampled.get(fmu, "y.torque"), time], [y["torque"], y["at"] + 0.1])
            fmu.enterEventMode()
        fmu.enterContinuousTimeMode()
        fmu.setTime(5.0)
        with sampled.fails("passed over"):
            fmu.completedIntegratorStep()
    assert sampled.simulate("ModelExchange", 0.99, 0.33)["y.count"].tolist() == [0, 3, 6, 9]
    needs = sampled.needs(sampled.description.outputs)
    assert needs["y.count"] == set() and {"u.angle", "u.valid"} <= needs["y.torque"]
    assert sampled.variables["x.covariance[2,2]"].start == "1.0"


def test_names_stay_text_in_a_model_without_states(tmp_path):
    names = ['*/ "%n" \\', "θ", "??/ <&>", "a'b"]
    double = lambda t, x, u, p: {name: np.sqrt(u[name]) for name in names}  # noqa: E731
    inputs = dict.fromkeys(names, 4.0)
    unit = Unit(tmp_path, None, u=inputs, output=double, name='9 */ "é"', description="<\n>")
    assert unit.description.modelName == '9 */ "é"' and unit.description.description == "< >"
    with unit.started() as fmu:
        for name in names:
            name = name if name.isidentifier() else f"'{name}'"
            assert unit.get(fmu, f"y.{name}") == 2
            unit.set(fmu, f"u.{name}", -1.0)
            with unit.fails(f"y.{name} is not finite"):
                unit.get(fmu, f"y.{name}")


def test_an_export_is_reproducible_and_its_sources_stand_alone(mounted, tmp_path):
    again = ab.export_fmu(spring, tmp_path / "Model.fmu", *MOUNTED, output=sensors)
    assert again.read_bytes() == Path(mounted.path).read_bytes()
    unit = Unit(tmp_path, spring, *MOUNTED, binary=False)
    assert unit.description.instantiationToken != mounted.description.instantiationToken
    assert not any("binaries" in name for name in zipfile.ZipFile(unit.path).namelist())
    [configuration] = fmpy.model_description.read_build_description(unit.path)
    files = [Path(unit.folder, "sources", x) for x in configuration.sourceFileSets[0].sourceFiles]
    headers, library = Path(fmpy.__file__).with_name("c-code"), tmp_path / "own.so"
    build("clang", "-std=c99", "-shared", "-fPIC", "-isystem", headers, *files, "-o", library)
    assert hasattr(ctypes.CDLL(library), "Model_fmi3DoStep")


class Integrator:
    total = 0.0

    def __call__(self, t, x, u, p):
        self.total += x
        return self.total


@pytest.mark.parametrize(
    ("dynamics", "options", "error", "words"),
    [
        (Integrator(), {"dt": 0.1}, ab.TraceError, "total"),
        (lambda t, x, u, p: np.ones(2), {}, ab.ShapeDtypeError, "dynamics"),
        (lambda t, x, u, p: x / 2, {"x0": np.int32(1), "dt": 1}, ab.ShapeDtypeError, "int32"),
        (lambda t, x, u, p: ab.callback(np.sin, x, x), {}, ab.CodegenError, "callback"),
        (lambda t, x, u, p: x, {"p": {"mode": "fast"}}, ab.CodegenError, "p.mode"),
        (lambda t, x, u, p: x, {"p": {"a\0": 1.0}}, ab.CodegenError, "control character"),
        (lambda t, x, u, p: x, {"p": 1j}, ab.CodegenError, "complex"),
        (lambda t, x, u, p: x, {"u": np.nan}, ValueError, "NaN"),
        (lambda t, x, u, p: x, {"dt": 0}, ValueError, "dt"),
        (lambda t, x, u, p: x, {"interfaces": "both"}, ValueError, "interfaces"),
        (lambda t, x, u, p: x, {"x0": None}, ValueError, "x0"),
        (lambda t, x, u, p: x, {}, ab.CodegenError, "binary=False"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, monkeypatch, dynamics, options, error, words):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    (path := tmp_path / "old.fmu").write_text("old")
    with pytest.raises(error, match=words):
        ab.export_fmu(dynamics, path, **{"x0": 1.0, **options})
    assert path.read_text() == "old" and [*tmp_path.iterdir()] == [path]
