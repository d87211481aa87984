"""The Jacobian of a Runge-Kutta step of the quadrotor, in its 13 states and 4 thrusts."""

import os
from unittest import mock

import arbelos as ab
import casadi
import jax
import models
import peers
from measure import race, report_speed

ours = ab.jac(models.joint_step(models.NUMPY))
symbols = casadi.SX.sym("z", 17)
machine = peers.sx_function(
    [symbols], [casadi.jacobian(models.joint_step(peers.CASADI)(symbols), symbols)]
)
generated = peers.as_c(machine)


def one_point() -> None:
    z = models.points(1)[0]
    times = race(
        {
            "Arbelos": lambda: ours(z),
            "CasADi's SX machine": peers.buffered(machine, [z], [(13, 17)]),
            "CasADi's C": peers.buffered(generated, [z], [(13, 17)]),
        }
    )
    work = f"RK4 Jacobian ({ours.lower(z).op_count:,} operations), one point"
    report_speed(work, times, ["CasADi's SX machine"], 10)
    report_speed("The same", times, ["CasADi's C"], 1 / 1.25)


def without_python() -> None:
    """Both loop over points in native code, on one lane of one thread."""
    z, batch = models.points(200), ab.vmap(ours)
    with mock.patch.dict(os.environ, ARBELOS_BACKEND="scalar", ARBELOS_NUM_THREADS="1"):
        batch(z)
    looped = peers.buffered(generated.map(len(z)), [z], [(len(z), 13, 17)])
    times = race({"Arbelos": lambda: batch(z), "CasADi's C": looped})
    each = {name: time / len(z) for name, time in times.items()}
    report_speed("The same, without the call from Python", each, ["CasADi's C"], 1 / 1.25)


def many_points() -> None:
    z, batch, step = models.points(10_000), ab.vmap(ours), models.joint_step(peers.JAX)
    modes = {"JAX forward": jax.jacfwd, "JAX reverse": jax.jacrev}
    calls = {name: peers.jitted(jax.vmap(mode(step)), z) for name, mode in modes.items()}
    times = race({"Arbelos": lambda: batch(z), **calls})
    report_speed("The same through `vmap`, 10,000 points", times, [*modes], 2)


if __name__ == "__main__":
    one_point()
    without_python()
    many_points()
