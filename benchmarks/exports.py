"""The quadrotor's RK4 Jacobian and Kalman step as exported C, in `double` under `gcc -O2`."""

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


def compare(work: str, func: Callable[[Any], Any], symbolic: Callable[[Any], Any], z: Any) -> None:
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
    report_count("The same, bytes of code", {"Arbelos": ours[1], "CasADi's C": theirs[1]})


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


if __name__ == "__main__":
    point, step = models.points(1)[0], models.joint_step(peers.CASADI)
    slope = ab.jac(models.joint_step(models.NUMPY))
    compare("RK4 Jacobian", slope, lambda z: casadi.jacobian(step(z), z), point)
    compare(
        "Kalman step", kalman, symbolic_kalman, np.hstack([point, np.ones(6), np.eye(13).ravel()])
    )
