"""The earlier home of `arbelos.spatial`."""

import warnings

from ..spatial import *  # noqa: F403
from ..spatial import __all__ as __all__

warnings.warn(
    "arbelos.experimental.spatial is deprecated. Import arbelos.spatial.",
    DeprecationWarning,
    stacklevel=2,
)
