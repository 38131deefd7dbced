"""Reading a policy and its wrappers from a run, a run's folder or a policy file."""

import os
import warnings
from pathlib import Path
from typing import Any

import jax

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.construction import as_stored
from openclaw_jax.core.conversion import Conversion, Undeclared, check_declared
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.leaf_paths import filled_from
from openclaw_jax.core.policy import forget_policy_traces
from openclaw_jax.core.settings import values
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.serving.policy_file import FORMAT_VERSION, Stored, policy_in
from openclaw_jax.storage import manifest, run_folder, stored_conversions, tensor_file
from openclaw_jax.storage.stored_conversions import Unstored, are_alike
from openclaw_jax.storage.stored_spaces import rebuild_spec
from openclaw_jax.training.checkpoint import best_step, wrappers_to_serve
from openclaw_jax.training.run import load
from openclaw_jax.training.snapshot import Snapshot
from openclaw_jax.training.standing import Standing, chosen, keeps_best, whole_run
from openclaw_jax.wrappers.unwrapping import conversions_of

_WITHOUT = "For the policy of the wrapped environment, pass with_wrappers=False."


def read(
    source: Any, agent: Agent | None, env: Env | None, checkpoint: str, with_wrappers: bool
) -> Stored:
    """What `load_policy` serves."""
    if agent is not None:
        check_agent(agent)
    if env is not None:
        check_declarations(env)
    if isinstance(source, Snapshot):
        run, standing = chosen(source, checkpoint)
        conversions = conversions_of(run.current_env) if with_wrappers else ()
        return Stored(run.policy, run.agent, 32, conversions, standing)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cannot load a policy from {source!r}. Pass a run, a folder or a file.")
    forget_policy_traces()
    if Path(source).is_file() and Path(source).name != run_folder.CHECKPOINT:
        place = Path(source)
        record, tensors = tensor_file.read(place, FORMAT_VERSION)
        standing = _standing_in(record)
    else:
        place, standing = _checkpoint_in(*whole_run(source, checkpoint))
        record, tensors = run_folder.open_folder(place)
    agent = _as_trained(manifest.rebuild(record["agent"], "agent", tensors, agent), record)
    if not record.get("spec") or agent.needs_env:
        run = load(place, agent=agent, env=env)
        return read(run, None, None, "last", with_wrappers)._replace(standing=standing)
    learner, spec = agent.with_rows_for(record.get("num_agents", 1)), rebuild_spec(record["spec"])
    state = jax.eval_shape(lambda: learner.init(jax.random.key(0), spec))
    state = agent.for_offline(state) if record.get("offline") else state
    if record.get("kind") == "policy":
        policy = policy_in(tensors, jax.eval_shape(lambda x: agent.policy(x), state), f"{source}")
    else:
        prefix = "state/agent/"
        own = {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}
        policy = agent.policy(filled_from(state, own, f"The run in {source}"))
    conversions = _conversions(place, record, tensors, agent, env) if with_wrappers else ()
    return Stored(policy, agent, record.get("bits", 32), conversions, standing)


def _standing_in(record: dict[str, Any]) -> Any:
    if record.get("kind") != "policy":  # a checkpoint under another name
        return Standing.of_record(record)
    return Standing(**record["standing"]) if record.get("standing") else None


def _checkpoint_in(folder: Path, checkpoint: str) -> tuple[Path, Standing]:
    standing = Standing.of_record(record := run_folder.read_manifest(folder))
    if keeps_best(folder):
        if checkpoint == "best":
            steps = run_folder.read_manifest(folder / run_folder.BEST)["steps"]
            return folder / run_folder.BEST, standing._replace(checkpoint="best", steps=steps)
    elif best_step(record) == record["steps"]:
        return folder, standing.as_kept_best()
    elif record.get("scores") and checkpoint == "best":
        warnings.warn(
            f"The best checkpoint in {folder} is lost, so this is the last.", stacklevel=4
        )
    return folder, standing


def _as_trained(agent: Agent, record: dict[str, Any]) -> Agent:
    """A caller's agent brings its code. Plain settings, such as an activation, are the run's."""

    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if isinstance(value, list) else not isinstance(value, dict)

    stored, given = record["agent"], manifest.describe(agent, "agent", {})["settings"]
    changes = {
        name: tuple(x) if isinstance(x, list) else x
        for name, x in stored["settings"].items()
        if name in values(agent) and is_plain([x, given[name]]) and x != given[name]
    }
    with as_stored():
        return agent.replace(**changes) if changes else agent


def _conversions(
    place: Path, record: dict[str, Any], tensors: manifest.Tensors, agent: Agent, env: Env | None
) -> tuple[Conversion, ...]:
    """The stored conversions. Those that hold code come from the environment."""
    stored = stored_conversions.rebuild(record.get("conversions", ()), tensors)
    lacking = [one.origin for one in stored if isinstance(one, Unstored | Undeclared)]
    if "conversions" not in record:
        lacking = wrappers_to_serve(record)
    if not lacking:
        return stored
    advice = (
        f"The policy in {place} was trained under {lacking[0]}, which cannot be rebuilt from what "
        f"is stored. Pass the environment of training, as load_policy(..., env={lacking[0]}(...)); "
        f"in a command, --env module:function. {_WITHOUT}"
    )
    if record.get("kind") != "policy":
        try:
            env = load(place, agent=agent, env=env).current_env
        except InputError as error:
            if env is not None:
                raise
            check_declared(stored)
            raise InputError(advice) from error
    if env is None:
        raise InputError(advice)
    given = conversions_of(env)
    if not stored or any(isinstance(one, Undeclared) for one in stored):
        return given

    def with_code(one: Conversion) -> Conversion:
        if (found := next((x for x in given if are_alike(one, x)), None)) is None:
            raise InputError(
                f"The policy in {place} was trained under a {one.origin} that gives other results "
                f"than any wrapper of this environment. Pass the one of training. {_WITHOUT}"
            )
        return found

    return tuple(with_code(one) if isinstance(one, Unstored) else one for one in stored)
