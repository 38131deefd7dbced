"""Finding a run's simulator, and changing its protocol or its simulated users."""

import dataclasses
from typing import Any

from openclaw_jax.core.errors import InputError
from openclaw_jax.recommender.dialogue.simulator import Simulator
from openclaw_jax.training.run import Run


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


def with_users(
    env: Simulator, wrong_rate: float | None, unsure_rate: float | None, wrong_nos: int | None
) -> Simulator:
    """The environment with other error rates. None counts as 0, unless all three are None."""
    given = {"wrong_rate": wrong_rate, "unsure_rate": unsure_rate, "wrong_nos": wrong_nos}
    if all(value is None for value in given.values()):
        return env
    return env.replace(**{name: 0 if value is None else value for name, value in given.items()})
