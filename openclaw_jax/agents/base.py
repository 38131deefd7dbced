"""The agent protocol."""

from typing import Any, ClassVar, Self

import jax

from openclaw_jax.agents.unused import Unused
from openclaw_jax.core.errors import InputError, MissingMethodError
from openclaw_jax.core.experience import Clock, Diagnostics, Transition, View
from openclaw_jax.core.leaf_paths import filled_from
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Action, Key, Memory, PyTree
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.logged import Logged

_STAGGERED_FROM = 256  # environments


class Agent(Settings):
    """A frozen pytree of settings, with pure functions over an explicit state.

    Each iteration, the loop calls `act` for `rollout_steps` steps in `num_envs` environments,
    then `update` once. A subclass declares its settings as annotated fields. Floats are traced,
    so Python must not branch on them; everything else is static.
    """

    num_envs: int = setting(8, "Environments stepped side by side.")
    rollout_steps: int = setting(128, "Steps in each environment per iteration.")
    stagger: bool | None = setting(
        None,
        "Cut the environments' first episodes to different lengths, and do not report those, so "
        f"that later ones do not all end together. By default, with {_STAGGERED_FROM} or more.",
    )

    # Whether the agent overrides `init_in`. Loading its policy then needs the environment too.
    needs_env: ClassVar[bool] = False
    # Whether, among several agents, each observation comes with the state of the whole world.
    needs_world_state: ClassVar[bool] = False
    # Whether `act` finds the environment and its states in its view, as planning needs them.
    needs_env_state: ClassVar[bool] = False

    @property
    def steps_per_iteration(self) -> int:
        """Environment steps collected for each call of `update`."""
        return self.num_envs * self.rollout_steps

    @property
    def staggers(self) -> bool:
        """Whether first episodes are cut to different lengths."""
        return self.num_envs >= _STAGGERED_FROM if self.stagger is None else self.stagger

    @property
    def idle_iterations(self) -> int:
        """How many iterations at the start learn nothing."""
        return 0

    @property
    def can_use_second_core(self) -> bool:
        """Whether `update` has independent pieces of work, as a separate actor and critic are."""
        return False

    def check(self, spec: Spec) -> None:
        """Raise `InputError` if the agent cannot act in these spaces."""

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        """The settings that have no effect, given the others and these spaces."""
        return {}

    def check_unambiguous(self, spec: Spec) -> None:
        """Raise `InputError` if a new run would have to guess what these spaces mean."""

    def with_rows_for(self, num_agents: int) -> Self:
        """A copy whose `num_envs` counts each agent of a multi-agent environment separately."""
        return (
            self
            if num_agents == 1
            else with_attributes(self, {"num_envs": self.num_envs * num_agents})
        )

    def check_agent_count(self, count: int | None) -> None:
        """Raise `InputError` if `count` agents are unsupported. None means a plain `Env`."""

    def check_offline(self) -> None:
        """Raise `InputError` unless the agent can learn from a data set alone."""
        raise InputError(
            f"{type(self).__name__} learns from what it has just played, and not from a data set. "
            "Try IQL, TD3BC or BC, and then pass that run as start_from."
        )

    def check_online(self, data_size: tuple[int, int] | None) -> None:
        """Raise `InputError` unless the agent can learn by playing.

        Args:
            data_size: The transitions and the distinct observations of a data set that is given.
        """
        if data_size is not None:
            raise InputError(
                f"{type(self).__name__} has no replay that data could fill. Try SAC, TD3 or DQN; "
                "or clone the data with train_offline(BC(), ...), and pass that run as start_from."
            )

    def training_env(self, env: Any) -> Any:
        """The environment as training sees it, perhaps with more in its observations."""
        return env

    def init(self, key: Key, spec: Spec) -> PyTree:
        """The state before any learning."""
        raise MissingMethodError(self, "init", "Agent")

    def init_in(self, env: Any, key: Key, spec: Spec) -> PyTree:
        """`init`, for an agent that starts from its environment's data, such as embeddings."""
        return self.init(key, spec)

    def init_memory(self, spec: Spec) -> Memory:
        """What `act` carries from step to step, with a leading axis of `num_envs`."""
        return ()

    def draw(self, key: Key, spec: Spec) -> PyTree:
        """The randomness that one call of `act` gets as `noise`; by default, the key itself."""
        return key

    def act(
        self, state: PyTree, memory: Memory, noise: PyTree, view: View, clock: Clock
    ) -> tuple[Action, Memory, PyTree]:
        """Explore: `(action, memory, extras)`. The extras come back in `Transition.extras`.

        If `update` needs the memory that a step started with, put that memory in the extras.
        """
        raise MissingMethodError(self, "act", "Agent")

    def update(
        self, state: PyTree, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[PyTree, Diagnostics]:
        """Learn from transitions `[T, B]`: the new state, and finite diagnostics.

        Each diagnostic is one number, or one for each step, whose mean is logged.
        """
        raise MissingMethodError(self, "update", "Agent")

    def estimate_advantages(self, state: PyTree, rollout: Transition) -> jax.Array | None:
        """For `Env.after_rollout`: the advantages `[T, B]`, by the state that collected it."""
        return None

    def for_offline(self, state: PyTree) -> PyTree:
        """A first state without the parts that only playing needs."""
        return state

    def take_in(self, state: PyTree, rollout: Transition) -> PyTree:
        """Before training: the state with logged transitions `[T, B]`, which have no extras."""
        return state

    def update_offline(
        self, state: PyTree, key: Key, data: Logged, clock: Clock
    ) -> tuple[PyTree, Diagnostics]:
        """`update` in offline learning: `steps_per_iteration` gradient updates on the data."""
        raise MissingMethodError(self, "update_offline", "Agent")

    def policy(self, state: PyTree) -> Policy:
        """What has been learned; by default, the state's `policy` field."""
        return state.policy

    def adopt(self, state: PyTree, policy: Policy) -> PyTree:
        """A new state with the weights of another run's policy, for `train(start_from=...)`."""
        if not isinstance(getattr(state, "policy", None), Policy) or not hasattr(state, "replace"):
            raise InputError(
                f"The state of {type(self).__name__} has no field `policy`, so it cannot start "
                "from another policy. Give the agent an adopt method."
            )
        return state.replace(policy=filled_from(state.policy, policy, "The run to start from"))

    def carry_over(self, state: PyTree, source: "Agent", learned: PyTree) -> PyTree:
        """After `adopt`: the state with what else the agent `source` has `learned`."""
        return state

    def without_replay(self, state: PyTree) -> PyTree:
        """The state with its replay emptied, for `Run.save(replay=False)`."""
        return state


def check_agent(agent: Agent) -> None:
    """Refuse an argument that is not an agent."""
    if not isinstance(agent, Agent):
        fix = (
            f"{agent.__name__}()" if isinstance(agent, type) else "preset('ppo', 'CartPole-v1')[0]"
        )
        raise InputError(f"agent must be an instance of Agent, got {agent!r}. Try PPO() or {fix}.")
