"""The networks of the multi-head actor-critic, in NumPy or JAX, and their settings."""

import dataclasses
import itertools

from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.terms import SIZES, STATE_SIZE, Array, by_head, namespace


@dataclasses.dataclass(frozen=True)
class Networks:
    """A softmax for each head and a value, learned one transition at a time by plain SGD.

    With y = r + γ (1 − done) V(s′) and A = y − V(s), the actor ascends A Σ log π(a | s) and the
    critic descends (V(s) − y)². Each head explores on its own, so that an action's probability
    is the product of its heads'. Replayed actor updates are importance-weighted.

    Attributes:
        sizes: Options per head.
        hidden: Widths of ReLU layers; none for the linear model.
        replay: "off", "uniform" or "prioritized".
        exploration: The share of each head's draws that is uniform.
    """

    sizes: tuple[int, ...] = SIZES
    hidden: tuple[int, ...] = ()
    replay: str = "off"
    actor_rate: float = 0.01
    critic_rate: float = 0.01
    gamma: float = 0.99
    exploration: float = 0.1
    replay_capacity: int = 10_000
    memory: int | None = None

    def layers(self, network: str) -> list[tuple[str, int, int]]:
        """The name, inputs and outputs of each layer of the "actor" or the "critic"."""
        widths = [STATE_SIZE, *self.hidden, sum(self.sizes) if network == "actor" else 1]
        return [(f"{network}/{i}", *pair) for i, pair in enumerate(itertools.pairwise(widths))]

    def outputs(self, model: Model, network: str, state: Array) -> Array:
        """The actor's logits `[..., options]`, or the critic's value `[..., 1]`."""
        x = state
        for i, (name, _, _) in enumerate(self.layers(network)):
            x = (x * (x > 0) if i else x) @ model[f"{name}/weights"] + model[f"{name}/bias"]
        return x

    def log_probabilities(self, model: Model, state: Array) -> Array:
        """`[..., options]`: the log-softmax of the actor's logits within each head."""
        logits = self.outputs(model, "actor", state)
        xp = namespace(logits)
        heads = [x - x.max(-1, keepdims=True) for x in by_head(logits, self.sizes)]
        return xp.concatenate([x - xp.log(xp.exp(x).sum(-1, keepdims=True)) for x in heads], -1)
