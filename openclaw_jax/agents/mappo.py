"""PPO for several agents that share one policy."""

from typing import ClassVar

import jax

from openclaw_jax.agents.actor_critic_policy import ActorCriticPolicy
from openclaw_jax.agents.on_policy import OnPolicyState
from openclaw_jax.agents.ppo import PPO
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.pytree import Action, Key, Memory, Obs
from openclaw_jax.core.spec import Spec


class IPPO(PPO):
    """Independent PPO (de Witt et al. 2020): each agent's critic sees what that agent sees.

    All agents share the actor and the critic, and each has its own memory. `num_envs` and budgets
    count environments and their steps, so a rollout has `num_agents` times as many samples.
    """

    def check_agent_count(self, count: int | None) -> None:
        if count is None:
            raise InputError(
                f"{type(self).__name__} needs a MultiAgentEnv, such as "
                "jaxmarl:MPE_simple_spread_v3. For one agent, try PPO."
            )


class DecentralizedPolicy(ActorCriticPolicy):
    """Acts on one agent's observation. Only `value` needs `{"observation", "world_state"}`."""

    @property
    def acting_spec(self) -> Spec:
        space = self.spec.observation_space["observation"]
        return Spec(space, self.spec.action_space, self.spec.masked)

    def choose(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, jax.Array, Memory]:
        return super().choose(memory, {"observation": obs}, action_mask, key)


class MAPPO(IPPO):
    """IPPO with a central critic (Yu et al. 2022), which also sees the state of the world.

    That is the environment's `world_state`, or else the observations of all agents. The trained
    policy needs only the agent's own observation.
    """

    needs_world_state: ClassVar[bool] = True

    def validate(self) -> None:
        super().validate()
        if self.shared_torso or self.actor_obs or self.architecture != "dense":
            raise InputError(
                "MAPPO's critic sees more than its actor, so it takes no shared_torso, actor_obs "
                "or architecture. Leave those out, or try IPPO."
            )

    def init(self, key: Key, spec: Spec) -> OnPolicyState:
        state = IPPO.init(with_attributes(self, {"actor_obs": ("observation",)}), key, spec)
        return state.replace(policy=DecentralizedPolicy(**vars(state.policy)))
