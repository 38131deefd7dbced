"""`openclaw-jax recommend`: prepare a catalogue, train on it, evaluate and chat."""

import dataclasses
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.cli.arguments import File, Folder, Option, Positional, RunFolder
from openclaw_jax.cli.common import on_device, open_run, output_folder, report, start_jax
from openclaw_jax.cli.parser import dispatch
from openclaw_jax.core.errors import Interrupted, checked_seed, whole_number
from openclaw_jax.recommender.presets import Protocol, recipe_for

Heading = Annotated[str | None, Option("HEADING")]


@dataclasses.dataclass
class Prepare:
    """Write a catalogue with splits and target pairs, from tables, ratings or HetRec.

    The HetRec 2011 Last.fm data is at https://grouplens.org/datasets/hetrec-2011/, for
    non-commercial use.
    """

    out: Annotated[Path, Option("FOLDER")]
    """A new folder."""
    source: Annotated[Path | None, Positional("SOURCE")] = None
    """A folder of tables, a table of ratings or its folder, or the unpacked download. By default,
    the built-in catalogue."""
    items: File = None
    """With ratings: the table of items. By default, `items` or `movies` beside them, or another
    sheet of their workbook."""
    min_rating: Annotated[float | None, Option("NUMBER")] = None
    """The lowest rating that counts as liking. By default, the top quarter of the scale counts."""
    split: Literal["time", "random"] | None = None
    """How each user's liked items are split. By default by time, if the ratings have times."""
    separator: Annotated[str | None, Option("TEXT")] = None
    """What stands between the genres in one cell. By default, |."""
    user_column: Heading = None
    """The heading of the users' ids, unless it is a usual one such as userId."""
    item_column: Heading = None
    """The heading of the items' ids, such as movieId."""
    rating_column: Heading = None
    """The heading of the ratings, or none if every row counts as liking."""
    time_column: Heading = None
    """The heading of the times, which are numbers or dates."""
    name_column: Heading = None
    """The heading of the items' names, such as title."""
    attributes_column: Heading = None
    """The heading of the genres or other attributes; or of several columns, as in colour,brand."""
    header: Annotated[str | None, Option("NAME,NAME")] = None
    """For ratings without a header: their columns in order, as in user,item,rating,time. An empty
    name skips a column."""
    items_header: Annotated[str | None, Option("NAME,NAME")] = None
    """The same for the items, as in item,name,genres. In place of genres, name each column of 0s
    and 1s after its genre."""
    sheet: Annotated[str | None, Option("NAME")] = None
    """The workbook's sheet of ratings, if several have such columns."""
    items_sheet: Annotated[str | None, Option("NAME")] = None
    """The same for the items."""
    decimal: Annotated[str | None, Option("MARK")] = None
    """The decimal mark, . or , if numbers such as 4,125 leave it open."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month is first, if dates such as 03/04/2017 leave it open."""
    encoding: str | None = None
    """The tables' encoding, such as cp1250, if it is not recognised."""
    json: bool = False
    """Print one JSON object."""


@dataclasses.dataclass
class Train:
    """Pretrain on a catalogue, and train the agent with simulated users.

    `openclaw-jax train belief_recommender Recommend-v1` takes every setting as a flag.
    """

    data: Folder = None
    """The catalogue. By default, the built-in one."""
    encoding: str | None = None
    """The tables' encoding, such as cp1250, if it is not recognised."""
    out: Folder = None
    """The run's folder. By default, a new one in runs/."""
    steps: int | None = None
    """The budget in turns. By default, the preset's."""
    seed: int = 0
    """The seed of both pretraining and training."""
    questions: int = 2
    """The most attributes that one question asks about."""
    protocol: Protocol | None = None
    """With belief, the default, an answer changes each item's probability. With published, it
    removes items for good."""
    plain: bool = False
    """Stay close to the published agent: use its protocol, and rank shortlists by TransE alone."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


@dataclasses.dataclass
class Evaluate:
    """Compare the agent with the baselines on every test pair, and plot success by turn."""

    run: RunFolder
    """A folder that `recommend train` wrote."""
    data: Folder = None
    """A catalogue, which must be the one that the run was trained on."""
    split: Literal["test", "valid"] = "test"
    """The valid pairs are those that training drew from."""
    seed: int = 0
    """Decides the opening attributes, and the simulated users' mistakes."""
    wrong_rate: float | None = None
    """The share of wrong answers. If you give none of --wrong-rate, --unsure-rate and
    --wrong-nos, users err as in training. Otherwise, those that you leave out are 0."""
    unsure_rate: float | None = None
    """The share of answers that are "not sure"."""
    wrong_nos: int | None = None
    """The user wrongly says no to the first this many attributes that they want."""
    out: File = None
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
    user: Annotated[str | None, Option("ID")] = None
    """A user of the catalogue. By default, a new one."""
    liked: Annotated[tuple[str, ...], Option("ITEM [ITEM ...]")] = ()
    """For a new user: the names or ids of a few items that you like."""
    protocol: Protocol | None = None
    """By default, the run's. With the other one, the best simple rule acts in the agent's place."""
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
    from openclaw_jax.recommender.data.options import Ratings
    from openclaw_jax.recommender.data.preparation import describe_catalogue

    ratings = Ratings(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Ratings)})
    facts = recommender.prepare(
        arguments.source, arguments.out, encoding=arguments.encoding, ratings=ratings
    )
    text = describe_catalogue(facts, arguments.out)
    report({"folder": arguments.out, **facts}, text, as_json=arguments.json)


def _train(arguments: Train) -> None:
    from openclaw_jax.io.folders import check_no_other_work, unfinished_plan
    from openclaw_jax.storage import run_folder

    device = on_device(arguments.device)
    agent, steps, env_name, env_settings = recipe_for(arguments.protocol, plain=arguments.plain)
    # The budget and the folder are checked first, because pretraining can take minutes.
    if arguments.steps is not None:
        steps = whole_number("steps", arguments.steps, high=10**12, example=100_000)
    with device, output_folder(arguments.out, "recommender") as folder:
        if unfinished_plan(folder) is None:
            run_folder.check_free(folder)
        check_no_other_work(folder, "training")
        run_folder.check_files(folder, (run_folder.SUMMARY, run_folder.METRICS, run_folder.PICTURE))
        print("Reading the catalogue, and pretraining on it.", file=sys.stderr)
        env = oc.make_env(
            env_name,
            data=arguments.data,
            encoding=arguments.encoding,
            questions=arguments.questions,
            pretraining_seed=checked_seed(arguments.seed),
            **env_settings,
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


def _open(path: Path) -> "oc.Run":
    """A whole run, whose best checkpoint plays unless the path names the last. Says which."""
    from openclaw_jax.training.standing import chosen, whole_run

    folder, checkpoint = whole_run(path, "best")
    run = open_run(folder)
    if note := chosen(run, checkpoint)[1].note:
        print(note, file=sys.stderr)
    return run if checkpoint == "best" else dataclasses.replace(run, best=None)


def _evaluate(arguments: Evaluate) -> None:
    from openclaw_jax.recommender.protocols import env_of, with_users
    from openclaw_jax.reporting.style import check_picture_path

    device, split = on_device(arguments.device), arguments.split
    out = arguments.out or arguments.run / f"success_by_turn{'_valid' * (split == 'valid')}.png"
    check_picture_path(out)
    env = env_of(run := _open(arguments.run))
    if arguments.data is not None:
        env.catalogue(arguments.data)
    errors = {name: getattr(arguments, name) for name in ("wrong_rate", "unsure_rate", "wrong_nos")}
    env = with_users(env, **errors)
    with device:
        result = recommender.evaluate(run, split=split, seed=arguments.seed, **errors)
    result.plot(out)
    saved = result.turns_saved()
    facts: dict[str, Any] = {"folder": arguments.run, "split": split, "pairs": result.pairs}
    facts |= {"questions": env.questions, **{name: getattr(env, name) for name in errors}}
    facts |= {**result.figures, "turns_saved": saved._asdict(), "diverged": result.diverged}
    lines = [
        f"{result.pairs:,} {split} pairs, K = {env.questions}. {result.users}",
        str(result),
        "The first three have the same shortlists. The last two prune, and have weaker ones.",
        "Against the rule, the agent saves {:.2f} turns (95% interval {:.2f} to {:.2f}).".format(
            *saved
        ),
        f"See {out}",
    ]
    facts |= {"success_by_turn": result.success_by_turn, "picture": out}
    report(facts, "\n".join(lines), as_json=arguments.json)


def _chat(arguments: Chat) -> None:
    from openclaw_jax.recommender.chat.terminal import converse

    start_jax()
    talk = recommender.Conversation(
        _open(arguments.run),
        arguments.user,
        data=arguments.data,
        liked=arguments.liked,
        tolerant=None if arguments.protocol is None else arguments.protocol == "belief",
    )
    ending = converse(talk, sys.stdin, sys.stderr if arguments.json else sys.stdout)
    facts = {"chosen": talk.chosen, "chosen_id": talk.chosen_id, "answers": talk.answers}
    report(facts, ending, as_json=arguments.json)
