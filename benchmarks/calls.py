"""The cost of a cached call of a small function."""

from typing import Any

import arbelos as ab
import archimedes
import models
import numpy as np
from measure import race, report_speed


def tiny() -> None:
    def plain(x: Any, y: Any) -> Any:
        return x + np.sin(y)

    x, y, compiled = np.array([1.0, 2.0]), np.array([3.0, 4.0]), ab.compile(plain)
    times = race({"Arbelos": lambda: compiled(x, y), "NumPy": lambda: plain(x, y)})
    report_speed("Cached call of `x + np.sin(y)` on 2 elements", times, ["NumPy"], 1)


def quadrotor_call(package: Any) -> Any:
    @package.struct
    class Pose:
        position: Any
        attitude: Any

    @package.struct
    class Twist:
        velocity: Any
        spin: Any

    @package.struct
    class State:
        pose: Pose
        twist: Twist

    def state(x: Any) -> Any:
        return State(Pose(x[:3], x[3:7]), Twist(x[7:10], x[10:]))  # type: ignore[call-arg]

    @package.compile
    def rates(x: State, u: Any) -> Any:
        flat = np.hstack([x.pose.position, x.pose.attitude, x.twist.velocity, x.twist.spin])
        return state(models.dynamics(models.NUMPY, flat, u))

    x, u = np.split(models.points(1)[0], [13])
    start = state(x)
    return lambda: rates(start, u)


def structs() -> None:
    def flat(x: Any) -> Any:
        return np.hstack([x.pose.position, x.pose.attitude, x.twist.velocity, x.twist.spin])

    times = race({"Arbelos": quadrotor_call(ab), "Archimedes": quadrotor_call(archimedes)}, flat)
    report_speed("Cached call of the quadrotor on nested structs", times, ["Archimedes"], 40)


if __name__ == "__main__":
    tiny()
    structs()
