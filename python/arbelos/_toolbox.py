"""Which packages of the toolbox hold models that are written as a user would write them."""

_PREFIXES = tuple(f"arbelos.{name}." for name in ("experimental", "observers", "spatial", "sysid"))


def is_toolbox(module: str) -> bool:
    """Whether a trace treats this module's code and classes as it treats the user's own.

    So the functions that its structs hold are rewritten, and a user's subclass needs no more.
    """
    return f"{module}.".startswith(_PREFIXES)
