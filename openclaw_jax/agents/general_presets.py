"""The presets for an environment that has none. They scale with its spaces and with the device.

bench/general.py names the tasks that they were tuned on, and scores them on others.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from openclaw_jax.agents.presets import tuned
from openclaw_jax.core.preset_tables import GENERAL, Preset

if TYPE_CHECKING:
    from openclaw_jax.envs.base import Env

_SMALLEST_PICTURE = 36  # the side that the Nature network needs
_REPLAY_BYTES = 2**30
_DEVICE_SCALE = 16  # how many times more copies and steps an accelerator gets
# Noise that keeps its direction for a while finds rewards that lie far from the start.
_LASTING_NOISE = dict(noise_correlation=0.9)


class _Shape(NamedTuple):
    """What the presets depend on."""

    is_picture: bool
    is_vector: bool  # as opposed to planes or choices, whose numbers need no standardising
    joints: int  # the numbers in a continuous action
    width: int  # of the hidden layers
    obs_bytes: int
    scale: int  # what the copies, the batch and the budget are multiplied by

    @classmethod
    def of(cls, env: "Env") -> "_Shape":
        # Listing the presets must not start JAX.
        import jax
        import numpy as np

        from openclaw_jax.core.spaces import Box, choice_sizes
        from openclaw_jax.envs.check import check_declarations
        from openclaw_jax.envs.python_env import PythonEnv

        check_declarations(env)
        seen = jax.tree.leaves(env.observation_space)
        boxes = [space for space in seen if isinstance(space, Box)]
        moves = jax.tree.leaves(env.action_space)
        joints = sum(math.prod(space.shape) for space in moves if isinstance(space, Box))
        inputs = sum(math.prod(box.shape) for box in boxes)
        size = max(joints / 4, sum(choice_sizes(env.action_space)) / 32, inputs / 1024)
        # Each step of a Python environment waits for the host, so more copies gain nothing.
        is_accelerated = jax.default_backend() != "cpu" and not isinstance(env, PythonEnv)
        return cls(
            is_picture=any(
                len(box.shape) == 3 and sorted(box.shape)[1] >= _SMALLEST_PICTURE for box in boxes
            ),
            is_vector=any(len(box.shape) < 3 for box in boxes),
            joints=joints,
            width=64 if size <= 1 else 128 if size <= 3 else 256,
            obs_bytes=sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in seen),
            scale=_DEVICE_SCALE if is_accelerated else 1,
        )

    def network(self, **dense: Any) -> dict[str, Any]:
        """The settings of a network for these observations. `dense` is not for pictures."""
        if self.is_picture:
            return dict(network="nature", learning_rate=2.5e-4)
        return dict(hidden=(self.width,) * 2, normalize_obs=self.is_vector, **dense)


def _ppo(shape: _Shape) -> Preset:
    if shape.joints:
        own = dict(num_envs=16 * shape.scale, epochs=8, gae_lambda=0.92, noise_correlation=0.6)
        network = shape.network(learning_rate=2e-3)
    else:
        own = dict(num_envs=32 * shape.scale, rollout_steps=32, gae_lambda=0.9, entropy_bonus=0.01)
        network = shape.network(learning_rate=4e-3, activation="relu", layer_norm=True)
    return tuned(500_000 * shape.scale, own, network, normalize_reward=True)


def _replaying(shape: _Shape, own: dict[str, Any], **dense: Any) -> Preset:
    steps = 100_000 * shape.scale
    sizes = dict(
        num_envs=16 * shape.scale,
        batch_size=128 * shape.scale,
        updates_per_iteration=4,
        warmup_steps=4000 * shape.scale,
        replay_capacity=min(steps, _REPLAY_BYTES // (2 * shape.obs_bytes)),
    )
    return tuned(steps, sizes, own, shape.network(**dense))


def _dqn(shape: _Shape) -> Preset:
    own = dict(n_step=3, dueling=True, huber_delta=10.0, epsilon_end=0.1)
    soft = dict(munchausen=True, munchausen_weight=0.5, munchausen_temperature=0.01)
    return _replaying(shape, own | soft, learning_rate=2e-3)


def _sac(shape: _Shape) -> Preset:
    own = dict(n_step=5, tau=0.02, temperature=0.1)
    if shape.joints:
        # Its own noise is wide, and would topple a robot of several joints if it lasted.
        own |= _LASTING_NOISE if shape.joints == 1 else dict(n_step=3)
        return _replaying(shape, own, learning_rate=2e-3, layer_norm=True)
    own |= dict(target_entropy_share=0.25)
    return _replaying(shape, own, learning_rate=1e-3, layer_norm=True)


def _td3(shape: _Shape) -> Preset:
    own = dict(n_step=5, tau=0.02, exploration_noise=0.2, saturation_penalty=1e-3)
    return _replaying(shape, own | _LASTING_NOISE, learning_rate=2e-3, layer_norm=True)


def _general(make: Callable[[_Shape], Preset]) -> dict[str, Preset]:
    """Without an environment, it is the preset for a small vector and a few choices on a CPU."""
    small = make(_Shape(False, True, joints=0, width=64, obs_bytes=64, scale=1))
    return {GENERAL: small._replace(formerly="none", fit=lambda env: make(_Shape.of(env)))}


PRESETS = {
    "ppo": _general(_ppo),
    "dqn": _general(_dqn),
    "sac": _general(_sac),
    "td3": _general(_td3),
}
