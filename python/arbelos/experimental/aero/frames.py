"""The direction of the relative wind."""

import numpy as np

from ..._types import Array
from ...spatial._components import vector


def wind_frame(v_rel_B: Array) -> tuple[Array, Array, Array]:
    """The airspeed, the angle of attack and the sideslip, from the air-relative body velocity."""
    v = vector(v_rel_B, 3, "v_rel_B")
    # Adding zero turns -0.0 into 0.0, so that a body at rest has no angle of attack.
    attack = np.arctan2(v[2], v[0] + 0.0)
    return np.linalg.norm(v), attack, np.arctan2(v[1], np.hypot(v[0], v[2]))
