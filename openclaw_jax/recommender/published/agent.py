"""The agent of Recommend-v0."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from openclaw_jax.agents.base import Agent
from openclaw_jax.agents.neural import OptimizingAgent
from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Clock, Transition, View
from openclaw_jax.core.leaf_paths import filled_from
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import take
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.losses import regression_loss
from openclaw_jax.learning.optimizers import Optimizer
from openclaw_jax.learning.replay_buffer import Replay
from openclaw_jax.learning.returns import n_step_return
from openclaw_jax.learning.schedules import ramp
from openclaw_jax.recommender.data.world import SHORTLIST
from openclaw_jax.recommender.dialogue.rules import TURNS
from openclaw_jax.recommender.dialogue.simulator import Observation
from openclaw_jax.recommender.published import encoder, policy, shortlists
from openclaw_jax.recommender.published.encoder import Graph, Nodes, Weights
from openclaw_jax.recommender.published.env import Recommend
from openclaw_jax.recommender.published.memories import Memories
from openclaw_jax.recommender.published.policy import RecommenderPolicy


class Turn(Record):
    """A stored transition. The next observation is in the slot `num_envs` further on."""

    obs: Observation
    option: jax.Array
    entry: jax.Array  # the shortlist position of the entry that the agent put first
    reward: jax.Array
    ended: jax.Array


class Learner(Record):
    """What every gradient update changes."""

    policy: RecommenderPolicy
    targets: list[Weights]  # the target networks of Q_ask and Q_rec
    optimizer: Any
    memories: tuple[Memories, ...]  # by option
    draws: jax.Array  # [nodes]: how often each action was drawn from a tail


class RecommenderState(Record):
    """Everything the agent carries between iterations."""

    learner: Learner
    replay: Replay
    graph: Graph
    graph_params: Weights
    graph_optimizer: Any


class Recommender(OptimizingAgent):
    """Two dueling double Q networks under an option policy, over a graph encoder (DECREC).

    With π = softmax(m / temperature) over the options' values m, both Q(s, a) and the value of
    the option taken regress on

        y = r + γⁿ (1 − ended) Σ_o π(o | s′) Q_o_target(s′, the entry that o would put first).

    Here r is the return of `n_step` turns, because a question that prunes both targets is
    penalised only much later. The graph is convolved once in `graph_refresh` updates, whose
    gradients are averaged and then passed back through the convolution together.
    """

    num_envs: int = 32
    rollout_steps: int = 16
    width: int = setting(32, "Units in each hidden layer.", high=4096)
    features: bool = setting(True, "Also read entropies, counts and chances.")
    order_weight: float = setting(0.3, "Q that an entry must gain to move up one place.")
    gamma: float = setting(0.999, "Discount per turn.", high=1)
    learning_rate: float = 2e-3
    schedule = "linear"
    schedule_floor: float = 0.1
    weight_decay: float | None = 3e-3
    max_grad_norm: float | None = 1.0
    dropout: float = setting(0.3, "Dropout rate of the tokens.", below=1)
    tau: float = setting(0.05, "Polyak step of the target networks.", above=0, high=1)
    temperature: float = setting(0.1, "Temperature of the softmax over the options.", above=0)
    epsilon_start: float = setting(0.9, "Chance of a random option at first.", high=1)
    epsilon_end: float = setting(0.1, "The final chance of a random option.", high=1)
    epsilon_fraction: float = setting(0.2, "Share of the budget over which epsilon falls.", above=0)
    explore_order: bool = setting(False, "When exploring, also put a random entry first.")
    replay_capacity: int = setting(40_000, "Transitions in the four memories.", high=2**22)
    batch_size: int = setting(64, "Transitions of each option per gradient update.", high=512)
    updates_per_iteration: int = setting(8, "Gradient updates after each rollout.")
    graph_refresh: int = setting(8, "Updates per convolution; must divide updates_per_iteration.")
    head_after: int | None = setting(
        30, "Draws after which an action moves to the head memory; None never moves it."
    )
    n_step: int = setting(TURNS, "Turns of real reward in each target.", high=TURNS)
    priority_alpha: float = setting(0.6, "α: how strongly priorities count.", high=1)
    priority_beta: float = setting(1.0, "β of importance weights at first; rises to 1.", high=1)

    needs_env = True

    def validate(self) -> None:
        if self.updates_per_iteration % self.graph_refresh:
            raise InputError(
                f"graph_refresh={self.graph_refresh} does not divide updates_per_iteration. "
                f"Try graph_refresh={self.updates_per_iteration}."
            )
        if self.replay_capacity < (least := self.steps_per_iteration + self.n_step * self.num_envs):
            raise InputError(
                f"replay_capacity={self.replay_capacity} cannot hold one rollout and the n_step "
                f"turns before it. Try replay_capacity={max(least, 40_000)}."
            )

    def init_in(self, env: Any, key: jax.Array, spec: Spec) -> RecommenderState:
        if not isinstance(env, Recommend):
            raise InputError(
                f"The recommender acts in Recommend-v0 alone, not in {type(env).__name__}. For "
                "Recommend-v1, try BeliefRecommender; elsewhere, PPO."
            )
        world, keys = env.arrays, draws.split(key, 4)
        graph = Graph(world.user_items, world.user_attributes, world.item_attributes)
        graph_params = encoder.graph_init(keys[0], world, self.width)
        size = world.item_vectors.shape[1]
        sizes = (
            self.width + self.features * shortlists.SUMMARY,
            size + self.features * shortlists.DETAILS,
            self.width,
        )
        params: Weights = {
            "encoder": encoder.encoder_init(keys[1], size, self.width),
            "entries": [policy.dueling_init(keys[2], *sizes)] * 2,
            "options": policy.dueling_init(keys[3], *sizes),
        }
        nodes, weight = encoder.convolve(graph_params, graph), jnp.float32(self.order_weight)
        learner = Learner(
            RecommenderPolicy(spec, params, nodes, weight, len(world.types), self.features),
            params["entries"],
            self.make_optimizer().init(params),
            (Memories.create(self.replay_capacity),) * 2,
            jnp.zeros(len(nodes.table), jnp.int32),
        )
        turn = Turn(spec.zero_obs(), jnp.int32(0), jnp.int32(0), jnp.float32(0), jnp.bool(False))
        replay = Replay.create(turn, self.replay_capacity)
        return RecommenderState(
            learner, replay, graph, graph_params, self.make_optimizer().init(graph_params)
        )

    def policy(self, state: RecommenderState) -> RecommenderPolicy:
        pi = state.learner.policy
        return pi.replace(order_weight=jnp.full_like(pi.order_weight, self.order_weight))

    def adopt(self, state: RecommenderState, policy: Policy) -> RecommenderState:
        """Start from a policy. It lacks the graph's weights, which `carry_over` brings."""
        own = filled_from(state.learner.policy, policy, "The run to start from")
        return state.replace(
            learner=state.learner.replace(policy=own, targets=own.params["entries"])
        )

    def carry_over(self, state: RecommenderState, source: Agent, learned: Any) -> RecommenderState:
        return state.replace(graph_params=learned.graph_params)

    def without_replay(self, state: RecommenderState) -> RecommenderState:
        empty = (Memories.create(self.replay_capacity),) * 2
        learner = state.learner.replace(memories=empty)
        # NumPy's zeros take no memory until they are written.
        replay = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state.replay)
        return state.replace(learner=learner, replay=replay)

    def epsilon(self, clock: Clock) -> jax.Array:
        """The chance of exploring."""
        return ramp(self.epsilon_start, self.epsilon_end, self.epsilon_fraction, clock.progress)

    def draw(self, key: jax.Array, spec: Spec) -> jax.Array:
        return draws.uniform(key, (2 + self.explore_order, self.num_envs))

    def act(
        self, state: RecommenderState, memory: Any, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[jax.Array, Any, Any]:
        pi = self.policy(state)
        x, explore = pi.encode(view.obs), noise[0] < self.epsilon(clock)
        # When exploring, ask or recommend in proportion to the attributes and items that are left.
        sizes = view.obs["counts"][:, :2] * x.allowed
        chances = jax.nn.softmax(pi.options(x) / self.temperature)
        chances = jnp.where(explore[:, None], sizes / sizes.sum(1, keepdims=True), chances)
        option = (noise[1] >= chances[:, policy.ASK]).astype(jnp.int32)
        tried = jnp.zeros(x.present.shape, jnp.float32)
        if self.explore_order:
            tried = jax.nn.one_hot(draws.below(noise[2][:, None], x.present.sum(2)), SHORTLIST)
        preference = jnp.where(explore[:, None, None], tried, pi.preferences(x))
        return policy.action_for(option, preference), memory, ()

    def update(
        self, state: RecommenderState, key: jax.Array, rollout: Transition, clock: Clock
    ) -> tuple[RecommenderState, dict[str, jax.Array]]:
        state = state.replace(learner=state.learner.replace(policy=self.policy(state)))
        state = self._remember(state, rollout)
        optimizer = self.make_optimizer(self.rate_factor(clock))
        beta = self.priority_beta + (1 - self.priority_beta) * clock.progress

        def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            """One update's noise. Drawn inside the loop, XLA would compute it again at each use."""
            sample_key, dropout_key = draws.split(key, 2)
            shape = (2, 2 * self.batch_size, 1 + rollout.obs["accepted"].shape[-1], self.width)
            kept = draws.uniform(dropout_key, shape) >= self.dropout
            return draws.uniform(sample_key, (2, self.batch_size)), kept

        def once(carry: tuple[Learner, Nodes], noise: Any) -> Any:
            learner, grads, losses = self._learn(carry[0], state.replay, noise, optimizer, beta)
            return (learner, jax.tree.map(jnp.add, carry[1], grads)), losses

        def block(carry: tuple[Learner, Weights, Any], keys: jax.Array) -> Any:
            learner, params, optimizer_state = carry
            nodes, pull = jax.vjp(lambda params: encoder.convolve(params, state.graph), params)
            learner = learner.replace(policy=learner.policy.replace(nodes=nodes))
            start = learner, jax.tree.map(jnp.zeros_like, nodes)
            (learner, gathered), losses = jax.lax.scan(once, start, jax.vmap(draw)(keys))
            [grads] = pull(jax.tree.map(lambda x: x / self.graph_refresh, gathered))
            params, optimizer_state, norm = optimizer.step(params, grads, optimizer_state)
            return (learner, params, optimizer_state), losses | {"graph_grad_norm": norm}

        keys = draws.split(key, self.updates_per_iteration).reshape(-1, self.graph_refresh)
        (learner, params, optimizer_state), losses = jax.lax.scan(
            block, (state.learner, state.graph_params, state.graph_optimizer), keys
        )
        tail, head = map(sum, zip(*(m.sizes for m in learner.memories), strict=True))
        state = state.replace(learner=learner, graph_params=params, graph_optimizer=optimizer_state)
        return state, {
            **jax.tree.map(jnp.mean, losses),
            "asking": (rollout.action[..., 0] <= 0).mean(),
            "head_share": head / jnp.maximum(tail + head, 1),
            "epsilon": self.epsilon(clock),
            "learning_rate": jnp.asarray(optimizer.rate),
        }

    def _remember(self, state: RecommenderState, rollout: Transition) -> RecommenderState:
        """Store a rollout. A step can be drawn once the `n_step` after it are stored too."""
        count, lag, old = self.steps_per_iteration, self.n_step * self.num_envs, state.replay
        option, entry = policy.choice_in(rollout.action, rollout.obs)
        turns = Turn(rollout.obs, option, entry, rollout.reward, rollout.done)
        replay = old.add(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), turns))
        places = jnp.arange(-lag, count)
        slots = (old.cursor.position + places) % self.replay_capacity
        ready = (places >= -old.cursor.size) & (places < count - lag)
        memories = tuple(
            memory.admit(slots, ready & (replay.items.option[slots] == option), self.priority_alpha)
            for option, memory in enumerate(state.learner.memories)
        )
        return state.replace(replay=replay, learner=state.learner.replace(memories=memories))

    def targets(self, learner: Learner, replay: Replay, slots: jax.Array) -> jax.Array:
        """The regression targets y of the transitions in some slots."""
        pi = learner.policy
        window, stored = replay.following(slots, self.n_step + 1, self.num_envs)
        reward, ended = take((replay.items.reward, replay.items.ended), window[:-1])
        total, _ = n_step_return(reward, ended, stored[:-1], gamma=self.gamma)
        x = pi.encode(take(replay.items.obs, window[-1]))
        best = pi.preferences(x).argmax(2, keepdims=True)
        values = jnp.take_along_axis(policy.entry_values(learner.targets, x), best, 2)[..., 0]
        later = (jax.nn.softmax(pi.options(x) / self.temperature) * values).sum(1)
        return total + jnp.where(ended.any(0), 0, self.gamma**self.n_step * later)

    def critic_loss(
        self, value: jax.Array, option_value: jax.Array, target: jax.Array, weight: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The number that the networks minimise, and metrics whose means are logged.

        Args:
            value: Q of the entry that was put first. All four arguments are `[N]`.
            option_value: The value of the option that was taken.
            target: The regression target y.
            weight: Corrects for prioritised sampling.
        """
        entry_loss, option_loss = (2 * regression_loss(x, target) for x in (value, option_value))
        total = (weight * (entry_loss + option_loss)).mean()
        return total, {"critic_loss": entry_loss, "option_loss": option_loss}

    def _learn(
        self, learner: Learner, replay: Replay, noise: Any, optimizer: Optimizer, beta: jax.Array
    ) -> tuple[Learner, Nodes, dict[str, jax.Array]]:
        """One update on a batch of each option. Also gives the gradient of the nodes."""
        uniform, keep, pi = noise[0], noise[1] / (1 - self.dropout), learner.policy
        drawn = [memory.sample(uniform[o], beta) for o, memory in enumerate(learner.memories)]
        slots, weights, in_head = map(jnp.stack, zip(*drawn, strict=True))  # [2, B]
        turns: Turn = replay.get(slots.ravel())
        y = self.targets(learner, replay, slots.ravel()).reshape(slots.shape)
        first = turns.entry.reshape(*slots.shape, 1) == jnp.arange(SHORTLIST)

        def loss(params: Weights, nodes: Nodes) -> tuple[jax.Array, Any]:
            x = pi.replace(params=params, nodes=nodes).encode(turns.obs, keep)
            m = policy.option_values(params["options"], x).reshape(*slots.shape, 2)
            h, entries, present = (part.reshape(*slots.shape, *part.shape[1:]) for part in x[:3])
            q = [
                policy.dueling(params["entries"][o], h[o], entries[o, :, o], present[o, :, o])
                for o in (0, 1)
            ]
            value, option_value = (jnp.stack(q) * first).sum(2), jnp.stack([m[0, :, 0], m[1, :, 1]])
            total, metrics = self.critic_loss(
                *(x.ravel() for x in (value, option_value, y, weights))
            )
            return total, (value - y, metrics)

        (grads, node_grads), (errors, metrics) = jax.grad(loss, (0, 1), has_aux=True)(
            pi.params, pi.nodes
        )
        params, optimizer_state, norm = optimizer.step(pi.params, grads, learner.optimizer)

        actions = turns.obs["shortlists"][jnp.arange(slots.size), turns.option, turns.entry]
        actions = (actions + turns.option * pi.first_item).reshape(slots.shape)
        counts, promote = learner.draws, jnp.zeros_like(in_head)
        if self.head_after is not None:
            counted = ~in_head & (weights > 0) & (counts[actions] <= self.head_after)
            counts = counts.at[actions].add(counted)
            promote = counts[actions] > self.head_after
        learner = Learner(
            pi.replace(params=params),
            optax.incremental_update(params["entries"], learner.targets, self.tau),
            optimizer_state,
            tuple(
                memory.learned(slots[o], jnp.abs(errors[o]), promote[o], self.priority_alpha)
                for o, memory in enumerate(learner.memories)
            ),
            counts,
        )
        return learner, node_grads, metrics | {"critic_grad_norm": norm}
