"""`Alignment-v1`: an episode is one simulated user's run of tasks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.alignment import reward, terms
from openclaw_jax.alignment.simulation.users import (
    Family,
    User,
    draw_facts,
    draw_state,
    draw_user,
    satisfaction,
)
from openclaw_jax.alignment.terms import SIZES, Facts
from openclaw_jax.core import draws
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spaces import Box, MultiDiscrete
from openclaw_jax.envs.base import Env

# For each task type: the preference signal of each agent, then that of the one workflow.
_FALLBACKS = np.array(
    [
        [
            *(reward.fallbacks(task, agent, "standard")[0] for agent in terms.OPTIONS["agent"]),
            reward.fallbacks(task, None, "standard")[1],
        ]
        for task in terms.TASK_TYPES
    ],
    np.float32,
)


class AlignmentState(Record):
    """A simulated user, the current task, and how the earlier tasks went."""

    user: User
    task: jax.Array  # [17]
    scorer: reward.Scorer
    past_total: jax.Array  # [task types, 4]: rewards with each agent, and with the one workflow
    past_count: jax.Array
    facts: Facts  # of the last task
    gained: jax.Array  # satisfaction above that of random actions, summed over the tasks
    possible: jax.Array  # the same for the best actions


class Alignment(Settings, Env):
    """Choose how each coding task is done, for a simulated user whose taste is hidden."""

    family: Family = setting("habits", "The kind of simulated user.")
    users: int = setting(1, "How many different people there are; each episode meets one.")
    user_seed: int = setting(0, "Decides who they are.", low=0)
    max_steps: int = setting(200, "Tasks in an episode.")
    change_at: int | None = setting(None, "The task at which a taste begins to change.", low=0)
    change_tasks: int = setting(1, "Over how many tasks it changes into an unrelated one.")

    observation_space = Box(0.0, 1.0, (terms.STATE_SIZE,))
    action_space = MultiDiscrete(SIZES)
    score = "alignment"

    def reset(self, key: jax.Array) -> tuple[AlignmentState, jax.Array]:
        who_key, task_key = draws.split(key, 2)
        state = self.reset_to_user(draws.bits(who_key, ()) % self.users, task_key)
        return state, state.task

    def reset_to_user(self, index: jax.Array, key: jax.Array) -> AlignmentState:
        """The state at the first task of the user with this index."""
        words = jnp.stack([jnp.uint32(self.user_seed), index.astype(np.uint32)])
        user, scorer = draw_user(draws.as_keys(words), self.family), reward.Scorer.create()
        task, nothing = draw_state(key, user, scorer.performance), np.zeros_like(_FALLBACKS)
        # A state must be finite, so -1 takes the place of NaN for facts that were not reported.
        facts = Facts(*[-1.0] * len(Facts._fields))
        state = AlignmentState(user, task, scorer, nothing, nothing, facts, 0.0, 0.0)  # type: ignore[arg-type]
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)

    def satisfaction(self, state: AlignmentState) -> jax.Array:
        """`[3, 3, 3, 2]`: the satisfaction that each action would give in the current task."""
        since = 0 if self.change_at is None else state.scorer.tasks + 1 - self.change_at
        changed = jnp.clip(since / self.change_tasks, 0, 1)
        return satisfaction(state.user, self.family, state.task, changed).reshape(SIZES)

    def step(
        self, key: jax.Array, state: AlignmentState, action: jax.Array
    ) -> tuple[AlignmentState, jax.Array, jax.Array, bool]:
        facts_key, task_key = draws.split(key, 2)
        table = self.satisfaction(state)
        satisfied = table[tuple(action)]
        facts = draw_facts(facts_key, state.user, self.family, satisfied)

        entries = state.task[terms.TASK].argmax(), jnp.append(action[0], -1)
        means = jnp.where(
            state.past_count > 0, state.past_total / jnp.maximum(state.past_count, 1), _FALLBACKS
        )
        earned = state.scorer.reward(reward.signals(facts, (means[entries][0], means[entries][1])))
        scorer = state.scorer.after_task(earned)
        state = state.replace(
            task=draw_state(task_key, state.user, scorer.performance),
            scorer=scorer,
            past_total=state.past_total.at[entries].add(earned),
            past_count=state.past_count.at[entries].add(1),
            facts=Facts(*jnp.nan_to_num(jnp.stack(facts), nan=-1)),
            gained=state.gained + satisfied - table.mean(),
            possible=state.possible + table.max() - table.mean(),
        )
        return state, state.task, earned, False

    def last_facts(self, state: AlignmentState) -> Facts:
        """What was reported of the task that has just ended."""
        return Facts(*(jnp.where(x < 0, np.nan, x) for x in state.facts))

    def metrics(self, state: AlignmentState) -> dict[str, Any]:
        return {"alignment": state.gained / jnp.maximum(state.possible, 1e-9)}
