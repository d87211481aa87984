"""The peers, each in its fastest ordinary form."""

import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import casadi
import jax
import jax.numpy as jnp
import numpy as np
from models import Library

jax.config.update("jax_enable_x64", True)

JAX = Library(jnp.stack, jnp.sqrt, jnp.linalg.solve)
CASADI = Library(casadi.vcat, casadi.sqrt, casadi.solve)


def jitted(func: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    """A call of `jax.jit(func)` on arguments that JAX already holds."""
    compiled, held = jax.jit(func), [jnp.asarray(arg) for arg in args]
    return lambda: jax.block_until_ready(compiled(*held))


def sx_function(inputs: list[Any], outputs: list[Any]) -> Any:
    """With common subexpressions shared, and dense results in C order."""
    return casadi.Function("f", inputs, [casadi.densify(y.T) for y in outputs], {"cse": True})


def as_c(function: Any) -> Any:
    """A CasADi function as its generated C, under `gcc -O2`."""
    with tempfile.TemporaryDirectory() as folder:
        generator = casadi.CodeGenerator("f.c")
        generator.add(function)
        source, library = generator.generate(f"{folder}/"), f"{folder}/f.so"
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        return casadi.external("f", library)


def buffered(function: Any, args: list[Any], shapes: list[tuple[int, ...]]) -> Callable[[], Any]:
    """A call through CasADi's buffers, which converts and allocates nothing."""
    buffer, evaluate = function.buffer()
    results = [np.zeros(shape) for shape in shapes]
    for k, arg in enumerate(args):
        buffer.set_arg(k, memoryview(arg))
    for k, result in enumerate(results):
        buffer.set_res(k, memoryview(result))
    answer = results[0] if len(results) == 1 else results

    # CasADi keeps only the addresses of the buffer and the arguments.
    def call(kept: Any = (buffer, args)) -> Any:
        evaluate()
        return answer

    return call
