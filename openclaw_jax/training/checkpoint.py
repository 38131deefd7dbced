"""Turning a run into a manifest and tensors, and back."""

import collections
import contextlib
import dataclasses
import uuid
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core import registry
from openclaw_jax.core.conversion import Undeclared
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import is_key, structure_of, type_name
from openclaw_jax.core.record import leaf_marks
from openclaw_jax.core.settings import values
from openclaw_jax.data.dataset import Dataset
from openclaw_jax.envs.base import Env, sign_of, spec_of
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.multi_agent import count_agents
from openclaw_jax.envs.python_env import External, PythonEnv
from openclaw_jax.envs.recorded import Recorded
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import remove_file
from openclaw_jax.storage import manifest, run_folder, stored_conversions
from openclaw_jax.storage.hook_changes import fit_hook_changes
from openclaw_jax.storage.run_folder import BEST, KEPT
from openclaw_jax.storage.stored_spaces import describe_spec, rebuild_spec
from openclaw_jax.storage.unwritten_rows import written_rows
from openclaw_jax.training import stored_data
from openclaw_jax.training.monitor import Monitor, is_at_its_best
from openclaw_jax.training.snapshot import R, Snapshot
from openclaw_jax.wrappers.base import layers
from openclaw_jax.wrappers.unwrapping import conversions_of

# On their own, these wrappers change nothing that a policy sees or does.
_OF_THE_WORLD = "Wrapper", "Randomize", "TimeLimit", "ScaleReward", "ClipReward", "TransformReward"


def write(run: Snapshot, folder: Path, *, overwrite: bool = False) -> None:
    """Store a run. Unless `overwrite`, the folder must be free or hold this run, no further on."""
    if not overwrite:
        run_folder.check_free(folder, run.run_id, run.steps)
    elif run_folder.seed_folders(folder):
        raise InputError(
            f"{folder} holds a sweep, which one run cannot replace. Choose another folder."
        )
    tensors, lengths = {}, {}
    marks = leaf_marks(run.state, "fills_up")
    for (path, leaf), fills_up in zip(named_leaves(run.state).items(), marks, strict=True):
        name, x = f"state/{path}", np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        if fills_up:
            lengths[name], x = len(x), x[: written_rows(x)]
        tensors[name] = x
    record = describe(run, tensors) | {"lengths": lengths} | _describe_conversions(run, tensors)
    if run.data is not None:
        stored_data.write(run.data, folder, overwrite=overwrite)
    _write_best(run, folder)
    _write_kept(run, folder)
    run_folder.write(folder, record, tensors, run.history.to_csv(run.agent.steps_per_iteration))
    if overwrite:
        remove_file(folder / run_folder.PICTURE)


def describe(run: Snapshot, tensors: manifest.Tensors) -> dict[str, Any]:
    """A run's manifest. The arrays that it refers to go into `tensors`."""
    history = dict(vars(run.history))
    tensors["history"] = history.pop("sums")
    return {
        "format_version": run_folder.FORMAT_VERSION,
        "run_id": run.run_id,
        "agent": manifest.describe(run.agent, "agent", tensors),
        "env": manifest.describe(run.env, "env", tensors),
        "spec": describe_spec(run.policy.spec),
        "num_agents": count_agents(run.env),
        "seed": run.seed,
        "steps": run.steps,
        "budget": run.budget,
        "seconds": run.seconds,
        "diverged": run.diverged,
        "monitor": None if run.monitor is None else values(run.monitor),
        "scores": run.evaluations,
        "stopped": run.stopped,
        "score": {"name": run.env.score, "direction": run.env.score_direction},
        "steps_per_iteration": run.agent.steps_per_iteration,
        "history": history,
        "platform": run.platform,
    } | ({"offline": True, "data": run.data and run.data.checksum} if run.offline else {})


def _describe_conversions(run: Snapshot, tensors: manifest.Tensors) -> dict[str, Any]:
    """What lets the policy be served without its environment."""
    try:
        entries = stored_conversions.describe(conversions_of(run.current_env), tensors)
    except Exception:  # a fault in a user's conversion shows when serving, and must lose no run
        unknown = [Undeclared(origin=type(run.env).__name__)]
        entries = stored_conversions.describe(unknown, tensors)
    return {"conversions": entries}


def check_parts_are_free(run: Any, monitor: Monitor | None, folder: Path) -> None:
    """Refuse a folder in which a run's data or kept checkpoints would replace something else."""
    if run.data is not None:
        stored_data.check_free(run.data, folder)
    for place in (folder / KEPT).glob("step-*") if monitor and monitor.keep_all else ():
        if _stored_id(place) != _stored_id(folder) or not run_folder.has_run(place):
            run_folder.check_free(place)


def check_best_is_free(run: Snapshot, folder: Path) -> None:
    """Refuse a folder whose `best/` the run would write to, if it holds something else."""
    if run.monitor is None and run.best is None:
        return
    if _stored_id(folder / BEST) not in (None, run.run_id, _stored_id(folder)):
        raise InputError(
            f"{folder / BEST} holds another run, which this one's best checkpoint would replace. "
            "Move it, or choose another folder."
        )
    run_folder.check_files(folder / BEST, run_folder.COPIES)


def _write_best(run: Snapshot, folder: Path) -> None:
    """Save the best state. It is written before the run, so a kill never leaves it behind."""
    held, best = _manifest(folder / BEST), folder / BEST
    if run.best is not None:
        stored = [held.get(name) for name in ("run_id", "steps", "diverged")]
        if (
            stored != [run.run_id, run.best.steps, run.diverged]
            or not (best / run_folder.METRICS).exists()
        ):
            check_best_is_free(run, folder)
            write(dataclasses.replace(run.best, run_id=run.run_id, data=None), best, overwrite=True)
    elif held and run.run_id != held["run_id"] == _stored_id(folder):  # which is being overwritten
        run_folder.remove(best)


def _write_kept(run: Snapshot, folder: Path) -> None:
    """Save the checkpoints that the folder lacks, and remove those of a run that is overwritten."""
    if not run.checkpoints and not (folder / KEPT).exists():
        return
    held = _manifest(folder)
    stored = {steps for steps, _ in held.get("scores", ())}
    if held and held["run_id"] != run.run_id:
        for place in (_kept_folder(folder, steps) for steps in stored):
            if _stored_id(place) == held["run_id"]:
                run_folder.remove(place)
    for kept in run.checkpoints:
        place = _kept_folder(folder, kept.steps)
        if kept.steps not in stored or not run_folder.has_run(place):
            write(dataclasses.replace(kept, run_id=run.run_id, data=None), place)


def _kept_folder(folder: Path, steps: int) -> Path:
    return folder / KEPT / f"step-{steps}"


def _manifest(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(InputError):  # there is none yet, or a damaged one
        return run_folder.read_manifest(folder)
    return {}


def _stored_id(folder: Path) -> str | None:
    return _manifest(folder).get("run_id")


def read(kind: type[R], folder: PathLike, agent: Agent | None, env: Env | None) -> R:
    """The run in a folder. `agent` and `env` take the place of the stored ones."""
    if agent is not None:
        check_agent(agent)
    if env is not None:
        check_declarations(env)
    run = _read_one(kind, folder, agent, env)
    home = Path(folder).parent if Path(folder).is_file() else Path(folder)
    best = home / BEST
    if run.offline:
        run = dataclasses.replace(run, data=_data_of(home.resolve()))

    def part(place: Path) -> R:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the same as those about the run itself
            return dataclasses.replace(_read_one(kind, place, run.agent, run.env), data=run.data)

    if run.monitor is not None and run.monitor.keep_all:
        places = [_kept_folder(home, steps) for steps, _ in run.evaluations]
        run = dataclasses.replace(
            run, checkpoints=tuple(map(part, filter(run_folder.has_run, places)))
        )
    if not run.evaluations or (is_at_its_best(run) and not best.exists()):
        return run
    try:
        if _stored_id(best) not in (None, _stored_id(best.parent)):
            raise InputError(f"{best} holds another run.")
        return dataclasses.replace(run, best=part(best))
    except InputError as error:
        warnings.warn(
            f"The best checkpoint is lost, so run.best is None until an evaluation beats its "
            f"score. {error}",
            stacklevel=3,
        )
        return run


def _data_of(folder: Path) -> Dataset | None:
    """An offline run's data. Its best checkpoint and the kept ones use that of the whole run."""
    for place in (folder, *folder.parents[:2]):
        record = _manifest(place)
        if record.get("data") is not None and record["run_id"] == _stored_id(folder):
            return stored_data.read(place, record["data"])
    return None


def best_step(record: dict[str, Any]) -> int | None:
    """The step of a stored run's best evaluation, if it has had any."""
    sign, scores = sign_of(record["score"]["direction"]), record.get("scores")
    return max(scores, key=lambda pair: sign * pair[1])[0] if scores else None


def _read_one(kind: type[R], folder: PathLike, agent: Agent | None, env: Env | None) -> R:
    record, tensors = run_folder.open_folder(folder)
    if env is None and manifest.has_only_spaces(record["env"]) and record.get("spec"):
        spec = rebuild_spec(record["spec"])
        rebuilt_env: Any = External(spec.observation_space, spec.action_space, spec.masked)
    else:
        rebuilt_env = manifest.rebuild(record["env"], "env", tensors, env)
    if env is not None and layers(env):
        _check_no_wrapper_is_lost(record, rebuilt_env, folder)
    rebuilt_agent = manifest.rebuild(record["agent"], "agent", tensors, agent)
    is_same_run = True
    for role, given, used in (("agent", agent, rebuilt_agent), ("env", env, rebuilt_env)):
        is_users = given is not None or registry.is_users_name(record[role]["name"])
        if record.get("offline") and manifest.has_only_spaces(record[role]):
            continue  # any environment with its spaces is as good
        if is_users and (changed := manifest.differences(record[role], used, role)):
            warnings.warn(
                f"The {role} differs from the stored one: {'; '.join(changed)}.", stacklevel=4
            )
            is_same_run = False
    sizes = record["steps_per_iteration"], rebuilt_agent.steps_per_iteration
    if sizes[0] != sizes[1]:
        raise _misfit(folder, "num_envs × rollout_steps", *sizes)
    kept: dict[str, Any] = {}
    if isinstance(rebuilt_env, PythonEnv):
        rebuilt_env, kept = rebuilt_env.as_stored(tensors)
    # Version 1 flattened some of Gymnasium's spaces, and widened their dtypes.
    loosely = record["format_version"] == 1 and isinstance(rebuilt_env, PythonEnv)
    offline = bool(record.get("offline"))
    types = state_types(rebuilt_agent, Recorded(spec_of(rebuilt_env)) if offline else rebuilt_env)
    fit_hook_changes(tensors, types.env_changes, rebuilt_env)
    state = _state(types, tensors, folder, loosely)
    run = kind(
        agent=rebuilt_agent,
        env=rebuilt_env,
        state=state.replace(env_changes=state.env_changes | kept),
        history=run_folder.history_of(record, tensors),
        **{k: record[k] for k in ("seed", "budget", "run_id", "seconds", "platform", "diverged")},
        monitor=Monitor(**record["monitor"]) if record.get("monitor") else None,
        evaluations=tuple(map(tuple, record.get("scores", ()))),
        stopped=record.get("stopped"),
        offline=offline,
    )
    if env is not None and (origin := _changed_code(record, tensors, run)):
        warnings.warn(
            f"The env differs from the stored one: its {origin} gives other results.", stacklevel=4
        )
        is_same_run = False
    # A fork gets its own id, so that it does not overwrite its siblings.
    return run if is_same_run else dataclasses.replace(run, run_id=uuid.uuid4().hex)


def _changed_code(record: dict[str, Any], tensors: manifest.Tensors, run: Snapshot) -> str | None:
    """A wrapper whose code no longer does to observations or actions what it did in training."""
    entries = [entry for entry in record.get("conversions", ()) if "sample" in entry]
    given = conversions_of(run.current_env) if entries else ()
    for stored in stored_conversions.rebuild(entries, tensors):
        if not any(stored_conversions.are_alike(stored, one) for one in given):
            return stored.origin
    return None


def _check_no_wrapper_is_lost(record: dict[str, Any], env: Env, folder: PathLike) -> None:
    present = collections.Counter(type(layer).__name__ for layer in layers(env))
    stored = collections.Counter(wrapper["class"] for wrapper in record["env"].get("wrappers", ()))
    for name in stored - present:
        if name in wrappers_to_serve(record):
            raise InputError(
                f"The run in {folder} was trained under {name}, and this environment lacks it. "
                "Wrap it as in training, or pass the bare one, which gets the stored wrappers."
            )


def wrappers_to_serve(record: dict[str, Any]) -> list[str]:
    """The classes that may stand between a stored run's policy and its bare environment."""
    if "conversions" in record:
        return [entry["origin"] for entry in record["conversions"]]
    wrappers = record.get("env", {}).get("wrappers", ())
    return [x["class"] for x in wrappers if not (x["built_in"] and x["class"] in _OF_THE_WORLD)]


def _state(
    types: TrainState, tensors: manifest.Tensors, folder: PathLike, loosely: bool
) -> TrainState:
    stored = {k.removeprefix("state/"): x for k, x in tensors.items() if k.startswith("state/")}
    leaves = []
    optional = leaf_marks(types, "zero_if_not_stored")
    for (path, wanted), is_optional in zip(named_leaves(types).items(), optional, strict=True):
        if path not in stored and is_optional:
            stored[path] = np.zeros(wanted.shape, wanted.dtype)
        if path not in stored:
            raise _misfit(folder, path, "absent", type_name(wanted))
        leaf: Any = stored.pop(path)
        if is_key(wanted):
            leaf = jax.random.wrap_key_data(leaf)
        elif loosely and leaf.size == wanted.size:
            leaf = leaf.reshape(wanted.shape).astype(wanted.dtype, copy=False)
        if type_name(leaf) != type_name(wanted):
            raise _misfit(folder, path, type_name(leaf), type_name(wanted))
        leaves.append(leaf)
    for path, leaf in stored.items():
        raise _misfit(folder, path, type_name(leaf), "nothing")
    return structure_of(types).unflatten(leaves)


def _misfit(folder: PathLike, what: str, stored: object, wanted: object) -> InputError:
    return InputError(
        f"The run in {folder} does not fit this agent and environment: {what} is stored as "
        f"{stored}, and they need {wanted}. Pass them with the settings in its "
        f"{run_folder.SUMMARY}."
    )
