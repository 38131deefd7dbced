"""Prints the machine's device and its best rate of float32 matrix products, as JSON."""

import json
import time

import jax
import jax.numpy as jnp

_PRODUCTS = 16


@jax.jit
def chain(x: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, _PRODUCTS, lambda _, y: y @ x, x)


def rate(side: int) -> float:
    x = jnp.full((side, side), 1 / side, jnp.float32)
    began = time.perf_counter()
    chain(x).block_until_ready()
    return _PRODUCTS * 2 * side**3 / (time.perf_counter() - began)


if __name__ == "__main__":
    device = jax.devices()[0]
    sides = (256, 512, 1024) if device.platform == "cpu" else (4096, 8192)
    flops = max(rate(side) for side in sides for _ in range(6))
    print(
        json.dumps(
            {
                "platform": device.platform,
                "device": device.device_kind,
                "jax": jax.__version__,
                "flops": flops,
            }
        )
    )
