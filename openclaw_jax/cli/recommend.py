"""`openclaw-jax recommend`."""

import dataclasses
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.cli.common import (
    COUNT,
    Folder,
    RunFolder,
    dispatch,
    mention_best,
    on_device,
    output_folder,
    report,
    start_jax,
)
from openclaw_jax.core.errors import InputError, Interrupted, checked_seed, whole_number


@dataclasses.dataclass
class Prepare:
    """Write a catalogue with splits and target pairs, from tables or the HetRec download.

    The HetRec 2011 Last.fm data is at https://grouplens.org/datasets/hetrec-2011/, for
    non-commercial use.
    """

    out: Annotated[Path, tyro.conf.arg(metavar="FOLDER")]
    """A new folder."""
    source: Annotated[tyro.conf.Positional[Path | None], tyro.conf.arg(metavar="SOURCE")] = None
    """A folder of tables, or the unpacked download. By default, the built-in catalogue."""
    encoding: str | None = None
    """That of the tables, such as cp1251, unless it is UTF-8, UTF-16 or Windows-1252."""
    json: bool = False
    """Print one JSON object."""


@dataclasses.dataclass
class Train:
    """Pretrain on a catalogue, and train the agent with simulated users.

    `openclaw-jax train recommender Recommend-v0` takes every setting as a flag.
    """

    data: Folder = None
    """The catalogue. By default, the built-in one."""
    encoding: str | None = None
    """That of the tables, such as cp1251, unless it is UTF-8, UTF-16 or Windows-1252."""
    out: Folder = None
    """The run's folder. By default, a new one in runs/."""
    steps: Annotated[int | None, COUNT] = None
    """The budget in turns. By default, the preset's."""
    seed: int = 0
    """Of the pretraining and the training."""
    questions: int = 2
    """Attributes in one question."""
    plain: bool = False
    """Close to the published agent: shortlists by TransE alone, and no added features."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


@dataclasses.dataclass
class Evaluate:
    """Play every test pair beside the baselines, and plot success by turn."""

    run: RunFolder
    """A folder that `recommend train` wrote."""
    data: Folder = None
    """A catalogue, which must be the one that the run was trained on."""
    split: Literal["test", "valid"] = "test"
    """The valid pairs are those that training drew from."""
    seed: int = 0
    """Decides the opening attributes."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """The picture. By default, success_by_turn.png in the run's folder."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


@dataclasses.dataclass
class Chat:
    """Answer the recommender's questions yourself."""

    run: RunFolder
    """A folder that `recommend train` wrote."""
    data: Folder = None
    """The catalogue, if it has moved since training."""
    user: Annotated[str | None, tyro.conf.arg(metavar="ID")] = None
    """A user of the catalogue. By default, a new one."""
    json: bool = False
    """Talk on standard error, and print the outcome as one JSON object."""


def run(argv: Sequence[str]) -> None:
    table = {
        "prepare": (Prepare, _prepare),
        "train": (Train, _train),
        "evaluate": (Evaluate, _evaluate),
        "chat": (Chat, _chat),
    }
    dispatch("recommend", argv, table)  # type: ignore[arg-type]


def _prepare(arguments: Prepare) -> None:
    facts = recommender.prepare(arguments.source, arguments.out, encoding=arguments.encoding)
    counts = ", ".join(f"{n:,} {name}" for name, n in facts.items() if isinstance(n, int))
    lines = [f"Wrote {counts} to {arguments.out}."]
    if lost := facts.get("left_out"):
        lines += [
            f"Left out {lost['items']:,} artists without a tag, and their "
            f"{lost['interactions']:,} interactions.",
            facts["credit"],
        ]
    report({"folder": arguments.out, **facts}, "\n".join(lines), as_json=arguments.json)


def _train(arguments: Train) -> None:
    from openclaw_jax.execution import loop
    from openclaw_jax.io.folders import unfinished_plan
    from openclaw_jax.recommender.presets import PLAIN
    from openclaw_jax.storage import run_folder

    device = on_device(arguments.device)
    agent, steps = oc.preset("recommender", "Recommend-v0")
    agent = agent.replace(**PLAIN) if arguments.plain else agent
    steps = steps if arguments.steps is None else arguments.steps
    loop.iterations_for(agent, steps)
    with device, output_folder(arguments.out, "recommender") as folder:
        if unfinished_plan(folder) is None:
            run_folder.check_free(folder)
        print("Reading the catalogue, and pretraining on it.", file=sys.stderr)
        env = oc.make_env(
            "Recommend-v0",
            data=arguments.data,
            encoding=arguments.encoding,
            questions=arguments.questions,
            ranking="plain" if arguments.plain else "informed",
            pretraining_seed=checked_seed(arguments.seed),
        )
        try:
            run = oc.train(agent, env, steps, seed=arguments.seed, out=folder, progress=True)
        except Interrupted as stop:
            again = f"openclaw-jax train --resume {shlex.quote(str(folder))}"
            raise Interrupted(f"{stop} The run is saved; continue with `{again}`.") from None
        oc.plot(run, picture := folder / run_folder.PICTURE)
    report(
        {"folder": folder, "steps": run.steps, "seconds": run.seconds, "picture": picture},
        f"Saved in {folder}. Next: `openclaw-jax recommend evaluate {folder}`, or `chat`.",
        as_json=arguments.json,
    )


def _evaluate(arguments: Evaluate) -> None:
    from openclaw_jax.recommender.evaluation import env_of
    from openclaw_jax.reporting.style import check_picture_path

    device, split = on_device(arguments.device), arguments.split
    out = arguments.out or arguments.run / f"success_by_turn{'_valid' * (split == 'valid')}.png"
    check_picture_path(out)
    mention_best(arguments.run)
    env = env_of(run := oc.load(arguments.run))
    if arguments.data is not None:
        env.catalogue(arguments.data)
    with device:
        result = recommender.evaluate(run, split=split, seed=arguments.seed)
    result.plot(out)
    facts: dict[str, Any] = {"folder": arguments.run, "split": split, "pairs": result.pairs}
    facts |= {"questions": env.questions, **result.figures}
    report(
        facts | {"success_by_turn": result.success_by_turn, "picture": out},
        f"{result.pairs:,} {split} pairs, K = {env.questions}\n{result}\nSee {out}",
        as_json=arguments.json,
    )


def _chat(arguments: Chat) -> None:
    start_jax()
    mention_best(arguments.run)
    talk = recommender.Conversation(oc.load(arguments.run), arguments.user, data=arguments.data)
    screen = sys.stderr if arguments.json else sys.stdout

    def hear(question: str) -> str:
        # A catalogue's names must not reach the terminal as control codes.
        print(
            re.sub(r"[^\n -~\xa0-\U0010ffff]", "?", question), end="\n> ", file=screen, flush=True
        )
        line = sys.stdin.readline()
        if not line or line.strip().lower() in ("q", "quit"):
            raise EOFError
        return line.strip()

    ending = "No luck: the turns or the candidates have run out."
    try:
        while talk.prompt is None:
            try:
                talk.start(hear(f"What are you after? Say, {', '.join(talk.suggestions())}."))
            except InputError as error:
                print(error, file=screen)
        while (prompt := talk.prompt) is not None:
            title = "Which of these do you want?" if prompt.kind == "ask" else "Is it one of these?"
            listed = "".join(f"\n {n:2}. {name}" for n, name in enumerate(prompt.names, 1))
            reply = hear(f"\n{title} Give numbers; Enter for none, q to quit.{listed}")
            try:
                talk.answer(_picked(reply, prompt.ids))
            except InputError as error:
                print(error, file=screen)
    except EOFError:
        ending = "Goodbye."
    text = f"Enjoy {talk.chosen!r}." if talk.chosen else ending
    report({"chosen": talk.chosen, "chosen_id": talk.chosen_id}, text, as_json=arguments.json)


def _picked(reply: str, ids: list[str]) -> list[str]:
    if reply.lower() in ("", "0", "n", "no", "none", "neither"):
        return []
    if reply.lower() in ("all", "both") or (reply.lower() in ("y", "yes") and len(ids) == 1):
        return ids
    if not re.fullmatch(r"[\d\s,]+", reply):
        return [name for name in reply.split(",") if name.strip()]
    numbers = [int(word[:9]) for word in re.findall(r"\d+", reply)]
    return [ids[whole_number("choice", number, high=len(ids)) - 1] for number in numbers]
