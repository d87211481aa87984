"""Newton's and Euler's equations."""

import numpy as np

from .._conversion import numbers
from .._struct import struct
from .._types import Array
from ._attitude import Attitude
from ._components import vector


@struct
class RigidBody:
    """The motion of a body B in an inertial frame N, with six degrees of freedom."""

    @struct
    class State:
        """The centre of mass in N, any `Attitude`, and the two velocities in body axes."""

        pos: Array
        att: Attitude
        v_B: Array
        w_B: Array

    @struct
    class Input:
        """The force, the moment and the inertia about the centre of mass, in body axes."""

        F_B: Array
        M_B: Array
        m: Array
        J_B: Array

    @classmethod
    def dynamics(cls, t: Array, x: State, u: Input) -> State:
        """The rate of the state. Gravity is the caller's to add to the force."""
        v, w, inertia = vector(x.v_B, 3, "v_B"), vector(x.w_B, 3, "w_B"), numbers(u.J_B)
        if inertia.shape != (3, 3):
            raise ValueError(f"J_B must have shape (3, 3). Got {inertia.shape}")
        return RigidBody.State(
            pos=x.att.as_matrix().T @ v,
            att=x.att.kinematics(w),
            v_B=vector(u.F_B, 3, "F_B") / u.m - np.cross(w, v),
            w_B=np.linalg.solve(inertia, vector(u.M_B, 3, "M_B") - np.cross(w, inertia @ w)),
        )
