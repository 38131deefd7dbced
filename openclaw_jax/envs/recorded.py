"""What an offline run's program has in the place of an environment."""

from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.python_env import External
from openclaw_jax.learning.logged import Logged


class Recorded(External):
    """Spaces, and logged transitions. These are arguments of the program, for all its runs."""

    def __init__(self, spec: Spec, logged: Logged | None = None) -> None:
        super().__init__(spec.observation_space, spec.action_space, spec.masked)
        self.logged = logged
