"""Jacobians and a Kalman filter's step as exported C, in `double` under `gcc -O2`."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arbelos as ab
import casadi
import models
import numpy as np
import peers
from measure import race, report_count, report_speed

REPEATS = 200
PLANES = (0, 1), (2, 0), (1, 2)
LINK, INERTIA = np.array([0.3, 0.05, 0.1]), np.array([0.02, 0.03, 0.01])
LOOP = f"void repeat(double *in, double *out) {{ %s; for (int k = 0; k < {REPEATS}; k++) %s; }}"


def built(source: Path, driver: str, inputs: Any, size: int) -> tuple[Callable[[], Any], int]:
    """A call that runs the code many times, and the bytes of its instructions and constants."""
    binary, main, library = (source.with_suffix(end) for end in (".o", ".main.c", ".so"))
    main.write_text(driver)
    subprocess.run(["gcc", "-O2", "-fPIC", "-c", source, "-o", binary], check=True)
    subprocess.run(
        ["gcc", "-O2", "-fPIC", "-shared", main, binary, "-o", library, "-lm"], check=True
    )
    repeat, out = ctypes.CDLL(str(library)).repeat, np.zeros(size)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (inputs, out)]
    text = int(subprocess.check_output(["size", binary]).splitlines()[1].split()[0])
    return lambda: (repeat(*pointers), out)[1], text


def compare(work: str, func: Any, symbolic: Any, z: Any, size_target: float = 0.5) -> None:
    """Both functions take one vector, and give one array."""
    symbols, size = casadi.SX.sym("z", len(z)), func(z).size
    with tempfile.TemporaryDirectory() as folder:
        named = ab.compile(func, name="g")
        _, source = ab.codegen(named, (0 * z,), float_type=np.float64, output_dir=folder)
        call = "g_step((g_arg_t *)in, (g_res_t *)out, &work)"
        ours = built(source, '#include "g.h"\n' + LOOP % ("static g_work_t work", call), z, size)
        generator = casadi.CodeGenerator("f.c", {"with_header": True})
        generator.add(peers.sx_function([symbols], [symbolic(symbols)]))
        source = Path(generator.generate(f"{folder}/"))
        driver = LOOP % ("const double *arg = in; static double w[99999]", "f(&arg, &out, 0, w, 0)")
        theirs = built(source, '#include "f.h"\n' + driver, z, size)
    times = race({"Arbelos": ours[0], "CasADi's C": theirs[0]})
    report_speed(f"Exported {work}", {k: t / REPEATS for k, t in times.items()}, ["CasADi's C"], 1)
    report_count(
        "The same, bytes of code", {"Arbelos": ours[1], "CasADi's C": theirs[1]}, size_target
    )


def kalman(z: Any) -> Any:
    x, u = z[:13], z[13:17]
    jacobian = ab.jac(lambda x: models.step(models.NUMPY, x, u))(x)
    x, covariance = models.kalman(models.NUMPY, jacobian, x, z[23:].reshape(13, 13), u, z[17:23])
    return np.hstack([x, covariance.ravel()])


def symbolic_kalman(z: Any) -> Any:
    x, u = z[:13], z[13:17]
    jacobian = casadi.jacobian(models.step(peers.CASADI, x, u), x)
    x, covariance = models.kalman(
        peers.CASADI, jacobian, x, z[23:].reshape((13, 13)).T, u, z[17:23]
    )
    return casadi.vertcat(x, casadi.vec(covariance.T))


def arm(z: Any, xp: Any = np, library: models.Library = models.NUMPY) -> Any:
    """The torques of six joints from their angles, rates and accelerations, by Newton and Euler."""
    vector = library.vector

    def cross(a: Any, b: Any) -> Any:
        return vector([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))])

    def turned(v: Any, joint: int, sign: int) -> Any:
        """About the joint's own axis, which is z, y or x in turn."""
        c, s, (i, j) = xp.cos(z[joint]), sign * xp.sin(z[joint]), PLANES[joint % 3]
        parts = [v[0], v[1], v[2]]
        parts[i], parts[j] = c * v[i] - s * v[j], s * v[i] + c * v[j]
        return vector(parts)

    spin, swing, pull, loads = np.zeros(3), np.zeros(3), np.array([0, 0, 9.81]), []
    for joint in range(6):
        axis = np.eye(3)[2 - joint % 3]
        pull = turned(pull + cross(swing, LINK) + cross(spin, cross(spin, LINK)), joint, -1)
        spin = turned(spin, joint, -1) + axis * z[6 + joint]
        swing = turned(swing, joint, -1) + axis * z[12 + joint] + cross(spin, axis * z[6 + joint])
        force = 2.0 * (pull + cross(swing, LINK / 2) + cross(spin, cross(spin, LINK / 2)))
        moment = INERTIA * swing + cross(spin, INERTIA * spin) + cross(LINK / 2, force)
        loads.append((force, moment))
    force, moment, torques = np.zeros(3), np.zeros(3), []
    for joint in reversed(range(6)):
        force, moment = loads[joint][0] + force, loads[joint][1] + moment + cross(LINK, force)
        torques.insert(0, moment[2 - joint % 3])
        force, moment = turned(force, joint, 1), turned(moment, joint, 1)
    return vector(torques)


def symbolic_arm(z: Any) -> Any:
    return casadi.jacobian(arm(z, casadi, peers.CASADI), z)


if __name__ == "__main__":
    point, step = models.points(1)[0], models.joint_step(peers.CASADI)
    slope = ab.jac(models.joint_step(models.NUMPY))
    compare("RK4 Jacobian", slope, lambda z: casadi.jacobian(step(z), z), point, 1)
    compare(
        "Kalman step", kalman, symbolic_kalman, np.hstack([point, np.ones(6), np.eye(13).ravel()])
    )
    compare("Jacobian of a six-joint arm", ab.jac(arm), symbolic_arm, np.linspace(0.1, 1, 18))
