"""What `train`, `sweep` and `tune` share: an agent, an environment and their settings."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Annotated, Any

import openclaw_jax as oc
from openclaw_jax.cli import settings
from openclaw_jax.cli.arguments import Device, File, Folder, Json, Option, Positional, WithSettings
from openclaw_jax.cli.help import wrapped
from openclaw_jax.cli.parser import flags_of
from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.errors import InputError
from openclaw_jax.experiments.settings_file import Overrides, from_table
from openclaw_jax.io.documents import read_toml

Several = Annotated[tuple[str, ...], Option("NAME=VALUES ...", repeatable=True)]


@dataclasses.dataclass
class TrainingArguments(WithSettings):
    """The arguments that say what to train."""

    agent: Annotated[str, Positional("AGENT")] = ""
    """The algorithm, such as ppo. `openclaw-jax list` shows all."""
    env: Annotated[str, Positional("ENV")] = ""
    """The environment, such as Pendulum-v1, gymnasium:ID, gymnax:NAME, brax:NAME, or your own
    module:Class."""
    steps: int | None = None
    """The budget of each run in environment steps, such as 100k. By default, the preset's."""
    preset: Annotated[str | None, Option("NAME")] = None
    """The settings to start from, such as quick, gpu, zoo, textbook or none. By default, those
    tuned for ENV or for its family of tasks, or else the agent's general preset."""
    config: File = None
    """A TOML file of settings. Files that it names are looked for beside it first."""
    out: Folder = None
    """Where the results go. By default, a new folder in runs/."""
    device: Device = "auto"
    json: Json = False

    def names(self, command: str) -> tuple[str, str]:
        """The registered names of the agent and the environment."""
        if not self.env:
            raise InputError(
                "Name an agent and an environment before any setting, "
                f"as in `openclaw-jax {command} ppo Pendulum-v1 --gamma 0.9`."
            )
        return registry.agent_name(self.agent), registry.env_name(self.env)

    def given(self, agent: str, env: str, options: dict[str, Any]) -> Overrides:
        """What the file and the flags ask for. `options` are the command's own run options."""
        # An offline run that is resumed may have no environment.
        kinds = registry.agent_class(agent), registry.env_class(env) if env else oc.Env
        flags = settings.from_flags(self.settings, *kinds, flags_of(type(self)))
        options = {"steps": self.steps, "preset": self.preset, **options}
        flags.run.update({key: value for key, value in options.items() if value is not None})
        flags.grid.update(settings.several("--grid", getattr(self, "grid", ()), *kinds))
        flags.space.update(settings.several("--space", getattr(self, "space", ()), *kinds))
        if self.config is None:
            return flags
        file = from_table(read_toml(self.config), str(self.config), agent, *kinds)
        files = file.files_in([self.config.parent, Path()], kinds[1])
        if "task" in file.run:  # which belongs to the file, wherever the command is run
            files[file.run["task"]] = str(self.config.parent / file.run["task"])
        return file.with_files(files).overridden(flags)

    def imports(self) -> list[str]:
        """The flags with which another command knows the modules that this one has imported."""
        named = {name.partition(":")[0] for name in (self.agent, self.env) if ":" in name}
        modules = [module for module in registry.named_modules() if module not in named]
        return [word for module in modules for word in ("--import", module)]

    def settings_help(self) -> list[str]:
        """The settings of the named agent and environment, with the values that would apply."""
        if not (agent := self.agent):
            return []
        env = registry.env_name(self.env) if self.env else ""
        start = preset_tables.starting_point(agent, env, self.preset)
        if env and start.fit:
            with contextlib.suppress(InputError):  # it may need a setting that is yet to be given
                start = start.fitted_to(registry.make_env(env))
        values = start.settings
        sections = [settings.describe(f"{agent} settings", registry.agent_class(agent), values)]
        if env:
            kind = registry.env_class(env)
            sections.append(settings.describe(f"{env} settings", kind, start.env_settings, "env."))
        note = (
            "Each setting is shown with the value that applies unless you change it. One that is "
            "true or false is also switched on by --NAME, and off by --no-NAME or --env.no-NAME."
        )
        return [*sections, wrapped(note)]
