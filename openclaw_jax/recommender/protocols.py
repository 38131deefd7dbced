"""Finding a run's simulator, and changing its protocol or its simulated users."""

import dataclasses
from typing import Any

from openclaw_jax.core.errors import InputError
from openclaw_jax.recommender.data.catalogue import Catalogue
from openclaw_jax.recommender.data.world import build_world
from openclaw_jax.recommender.dialogue.simulator import Simulator
from openclaw_jax.training.run import Run

TRUTHFUL = {"wrong_rate": 0, "unsure_rate": 0, "wrong_nos": 0, "need_rate": 1}


def env_of(run: Run) -> Simulator:
    """A run's environment, which must be one of the recommender's."""
    if not isinstance(run, Run) or not isinstance(run.env, Simulator):
        raise InputError(
            f"This needs a run on Recommend-v0 or -v1, got {run!r}. "
            "Try `openclaw-jax recommend train`."
        )
    return run.env


def as_protocol(env: Simulator, kind: type[Simulator], **settings: Any) -> Simulator:
    """The same catalogue and simulated users under another protocol."""
    shared = {field.name: getattr(env, field.name) for field in dataclasses.fields(Simulator)}
    return kind(**shared, **settings)


def on_catalogue(env: Simulator, catalogue: Catalogue) -> Simulator:
    """The same protocol and simulated users, on a catalogue that may have changed."""
    if catalogue.fingerprint == env.fingerprint:
        return env
    trust = env.trust_user_attributes
    world = build_world(catalogue, seed=env.pretraining_seed, trust_user_attributes=trust)
    return env.replace(world=world, fingerprint=catalogue.fingerprint)


def with_users(
    env: Simulator,
    wrong_rate: float | None,
    unsure_rate: float | None,
    wrong_nos: int | None,
    need_rate: float | None = None,
) -> Simulator:
    """The environment whose users make only these mistakes. With none given, it stays as it is."""
    values = zip(TRUTHFUL, (wrong_rate, unsure_rate, wrong_nos, need_rate), strict=True)
    given = {name: value for name, value in values if value is not None}
    return env.replace(**TRUTHFUL | given) if given else env
