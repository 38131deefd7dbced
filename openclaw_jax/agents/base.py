"""The agent protocol."""

from typing import Any

import flax.linen as nn
import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.records import Clock, Diagnostics, Transition, View
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spaces import Spec
from openclaw_jax.learning.networks import MLP, Activation, ConvNet
from openclaw_jax.learning.schedules import ScheduleName, schedule_factor


class Agent(Settings):
    """A frozen pytree of settings, with pure functions over an explicit state.

    Each iteration, the loop calls `act` for `rollout_steps` steps in `num_envs` environments,
    then `update` once. A subclass declares its settings as annotated fields. Floats are traced,
    so Python must not branch on them; everything else is static.
    """

    num_envs: int = setting(8, "Environments stepped side by side.")
    rollout_steps: int = setting(128, "Steps in each environment per iteration.")

    @property
    def steps_per_iteration(self) -> int:
        """Environment steps collected for each call of `update`."""
        return self.num_envs * self.rollout_steps

    @property
    def idle_iterations(self) -> int:
        """How many iterations at the start learn nothing."""
        return 0

    def check(self, spec: Spec) -> None:
        """Raise `InputError` if the agent cannot act in these spaces."""

    def init(self, key: jax.Array, spec: Spec) -> PyTree:
        """The state before any learning."""
        raise NotImplementedError

    def init_in(self, env: Any, key: jax.Array, spec: Spec) -> PyTree:
        """`init`, for an agent that starts from its environment's data, such as a catalogue."""
        return self.init(key, spec)

    def init_memory(self, spec: Spec) -> PyTree:
        """What `act` carries from step to step, with a leading axis of `num_envs`."""
        return ()

    def draw(self, key: jax.Array, spec: Spec) -> PyTree:
        """The randomness for one call of `act`; by default, the key itself.

        The loop draws it for all steps of a rollout at once, which is faster than inside `act`.
        """
        return key

    def act(
        self, state: Any, memory: Any, noise: Any, view: View, clock: Clock
    ) -> tuple[jax.Array, PyTree, PyTree]:
        """Explore: `(action, memory, extras)`. The extras come back in `Transition.extras`."""
        raise NotImplementedError

    def update(
        self, state: Any, key: jax.Array, rollout: Transition, clock: Clock
    ) -> tuple[PyTree, Diagnostics]:
        """Learn from transitions `[T, B]`: the new state, and finite scalar diagnostics."""
        raise NotImplementedError

    def policy(self, state: Any) -> Policy:
        """What has been learned; by default, the state's `policy` field."""
        return state.policy

    def adopt(self, state: Any, policy: Policy) -> PyTree:
        """A new state with the weights of another run's policy, for `train(start_from=...)`."""
        raise InputError(
            f"{type(self).__name__} cannot start from another run. PPO, TRPO and A2C can."
        )

    def stops_at_horizon(self) -> bool:
        """Whether steps beyond the first budget would teach nothing; resuming then warns."""
        return False


def check_agent(agent: Agent) -> None:
    """Refuse an argument that is no agent."""
    if not isinstance(agent, Agent):
        fix = (
            f"{agent.__name__}()" if isinstance(agent, type) else "preset('ppo', 'CartPole-v1')[0]"
        )
        raise InputError(f"agent must be an instance of Agent, got {agent!r}. Try PPO() or {fix}.")


class NeuralAgent(Agent):
    """The settings that all built-in agents share: network, discount and learning rate."""

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the dense layers.", high=65_536)
    activation: Activation = setting("tanh", "Nonlinearity after each layer.")
    channels: tuple[int, ...] = setting(
        (), "Widths of convolutions over image observations.", high=65_536
    )
    kernel_size: int = setting(3, "Side of each convolution's window.")
    stride: int = setting(1, "Stride of each convolution.")
    network: nn.Module | None = setting(
        None, "Your own Flax module from observations to features, in place of the layers above."
    )
    normalize_obs: bool = setting(False, "Standardise observations by their running moments.")
    gamma: float = setting(0.99, "Discount per step.", high=1)
    learning_rate: float = setting(3e-4, "Adam's initial rate.")
    max_grad_norm: float | None = setting(0.5, "Limit on the gradient's global norm.", above=0)
    schedule: ScheduleName = setting("constant", "How learning rates fall over the budget.")
    schedule_decay: float = setting(4.0, "k of the exponential, step and inverse_time schedules.")
    schedule_floor: float = setting(0.0, "Lowest share of the initial rates.", high=1)

    def torso(self) -> nn.Module:
        """The module from encoded observations to features. Each head gets its own copy."""
        if self.network is not None:
            return self.network
        if self.channels:
            return ConvNet(
                self.channels,
                self.kernel_size,
                self.stride,
                self.hidden,
                self.activation,
                parent=None,
            )
        return MLP(self.hidden, self.activation, parent=None)

    def rate_factor(self, clock: Clock) -> jax.Array:
        """What the schedule multiplies the learning rates by."""
        return schedule_factor(
            self.schedule, clock.progress, decay=self.schedule_decay, floor=self.schedule_floor
        )

    def stops_at_horizon(self) -> bool:
        return self.schedule in ("linear", "cosine") and self.schedule_floor == 0
