"""Keeping batched linear algebra from deadlocking on CPU.

Before JAX 0.11.2, a LAPACK call on a large batch hands its matrices to XLA's pool of threads, and
blocks until they are done. The call may itself run on a thread of that pool. Once such calls have
blocked all of the threads, the program waits for ever. It takes only two devices, or two
independent calls, on two cores. So each large batch is cut into blocks that are small enough for
JAX to work through on the calling thread. The results are the same, bit for bit.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jaxlib.version

from openclaw_jax.execution.programs import as_function, equations, rewritten

T = TypeVar("T")
# JAX keeps a call on the calling thread if it estimates fewer operations than this.
_MOST_OPERATIONS = 200_000
# For each primitive, a bound on that estimate for one real matrix, in cubes of its longest side.
_CUBES = {
    **dict.fromkeys(("cholesky", "lu", "triangular_solve"), 1),
    **dict.fromkeys(("eig", "eigh", "hessenberg", "schur", "svd", "tridiagonal"), 30),
    **dict.fromkeys(("geqp3", "geqrf", "householder_product", "ormqr", "qr"), 30),
    "tridiagonal_solve": 30,
}


def may_deadlock(jaxpr: Any) -> bool:
    """Whether a program has a call that JAX would hand to its pool of threads."""
    is_affected = jaxlib.version.__version_info__ < (0, 11, 2)
    return is_affected and any(_block_size(equation) for equation, _ in equations(jaxpr))


def call_in_blocks(function: Callable[[], T]) -> T:
    """`function()`, for a program that the user compiles."""
    if jax.default_backend() != "cpu":
        return function()
    jaxpr, types = jax.make_jaxpr(function, return_shape=True)()
    return as_function(in_blocks(jaxpr), types)()


def in_blocks(jaxpr: Any) -> Any:
    """The program, with each such call turned into a loop."""
    return rewritten(jaxpr, _as_loop) if may_deadlock(jaxpr) else jaxpr


def _batch_shape(equation: Any) -> tuple[int, ...]:
    """The first operand is a batch of matrices, or for a tridiagonal system, of diagonals."""
    rank = 1 if equation.primitive.name == "tridiagonal_solve" else 2
    return equation.invars[0].aval.shape[:-rank]


def _block_size(equation: Any) -> int | None:
    """How many matrices one call may take, or None if the equation can stay as it is."""
    if equation.primitive.name not in _CUBES:
        return None
    batch, operands = _batch_shape(equation), [x.aval for x in equation.invars]
    side = max(size for x in operands for size in (1, *x.shape[len(batch) :]))
    cost = _CUBES[equation.primitive.name] * side**3 * (3 if operands[0].dtype.kind == "c" else 1)
    most, count = max((_MOST_OPERATIONS - 1) // cost, 1), math.prod(batch)
    return most if count > most else None


def _as_loop(equation: Any) -> Any:
    if (size := _block_size(equation)) is None:
        return equation
    batch = _batch_shape(equation)

    def call(operands: list[jax.Array]) -> Any:
        return equation.primitive.bind(*operands, **equation.params)

    @jax.jit
    def loop(*operands: jax.Array) -> Any:
        flat = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in operands]
        results = jax.lax.map(call, flat, batch_size=size)
        return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), results)

    with equation.ctx.manager:
        [new] = jax.make_jaxpr(lambda *x: loop(*x))(*(x.aval for x in equation.invars)).eqns
    return new.replace(invars=equation.invars, outvars=equation.outvars)
