"""`openclaw-jax recommend`: prepare a catalogue, train on it, evaluate, chat and serve."""

import contextlib
import dataclasses
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.cli.arguments import Device, File, Folder, Json, Option, Positional, RunFolder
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
    update: bool = False
    """Replace the catalogue that this command wrote to the folder before."""
    json: Json = False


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
    list_cost: Annotated[float | None, Option("NUMBER")] = None
    """How many questions cost a person as much as reading ten items, up to 10. By default, 3."""
    protocol: Protocol | None = None
    """With belief, the default, an answer changes each item's probability. With published, it
    removes items for good."""
    plain: bool = False
    """Stay close to the published agent: use its protocol, and rank shortlists by TransE alone."""
    device: Device = "auto"
    json: Json = False


@dataclasses.dataclass
class Evaluate:
    """Compare the agent with the baselines on every test pair, and plot success by turn."""

    run: RunFolder
    """A folder that `recommend train` wrote."""
    data: Folder = None
    """A catalogue that has changed since training. By default, the one that the run holds."""
    split: Literal["test", "valid"] = "test"
    """The valid pairs are those that training drew from."""
    seed: int = 0
    """Decides the opening attributes, and the simulated users' mistakes."""
    wrong_rate: float | None = None
    """The share of wrong answers. Without this option and the next three, users err as in
    training. Otherwise, they make only the mistakes that you give."""
    unsure_rate: float | None = None
    """The share of answers that are "not sure"."""
    wrong_nos: int | None = None
    """The user wrongly says no to the first this many attributes that they want."""
    need_rate: float | None = None
    """The share of their targets' attributes that users need. They say no to the rest."""
    out: File = None
    """The picture. By default, success_by_turn.png in the run's folder."""
    device: Device = "auto"
    json: Json = False


@dataclasses.dataclass
class _Talking:
    run: RunFolder
    """A folder that `recommend train` wrote."""
    data: Folder = None
    """The catalogue, if it is not where it was in training. It may have changed."""
    protocol: Protocol | None = None
    """By default, the run's. With the other one, the best simple rule acts in the agent's place."""
    embeddings: Annotated[str | None, Option("MODEL | FOLDER | none")] = None
    """The model that understands words such as "funny", with the extra `embeddings`. By default,
    all-MiniLM-L6-v2, which is downloaded once."""

    @property
    def options(self) -> dict[str, Any]:
        """These as the library takes them."""
        tolerant = None if self.protocol is None else self.protocol == "belief"
        options: dict[str, Any] = {"data": self.data, "tolerant": tolerant}
        if self.embeddings is not None:
            options["embeddings"] = None if self.embeddings == "none" else self.embeddings
        return options


@dataclasses.dataclass
class Chat(_Talking):
    """Answer the recommender's questions yourself."""

    user: Annotated[str | None, Option("ID")] = None
    """A user of the catalogue. By default, a new one."""
    liked: Annotated[tuple[str, ...], Option("ITEM [ITEM ...]")] = ()
    """For a new user: the titles or ids of a few items that you like."""
    exclude: Annotated[tuple[str, ...], Option("ITEM [ITEM ...]")] = ()
    """The ids or titles of items that must not be shown."""
    show_rated: bool = False
    """Also show a known user what they have already liked."""
    json: bool = False
    """Talk on standard error, and print the outcome as one JSON object."""


@dataclasses.dataclass
class Serve(_Talking):
    """Serve conversations as JSON, with a page to hold one on. The catalogue may change."""

    host: Annotated[str, Option("ADDRESS")] = "127.0.0.1"
    """The address to listen on. Only this machine can reach the default."""
    port: int = 8000
    """With 0, any free one."""
    trust_users: bool = False
    """Let callers talk as any user. Use it only if nothing but your own site's code can call."""
    json: bool = False
    """Print the address as one JSON object."""


def run(argv: Sequence[str]) -> None:
    table = {
        "prepare": (Prepare, _prepare),
        "train": (Train, _train),
        "evaluate": (Evaluate, _evaluate),
        "chat": (Chat, _chat),
        "serve": (Serve, _serve),
    }
    dispatch("recommend", argv, table)  # type: ignore[arg-type]


def _prepare(arguments: Prepare) -> None:
    from openclaw_jax.recommender.data.options import Ratings
    from openclaw_jax.recommender.data.preparation import describe_catalogue

    ratings = Ratings(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Ratings)})
    facts = recommender.prepare(
        arguments.source,
        arguments.out,
        encoding=arguments.encoding,
        ratings=ratings,
        update=arguments.update,
    )
    text = describe_catalogue(facts, arguments.out)
    report({"folder": arguments.out, **facts}, text, as_json=arguments.json)


def _train(arguments: Train) -> None:
    from openclaw_jax.io.folders import check_no_other_work, unfinished_plan
    from openclaw_jax.storage import run_folder

    device = on_device(arguments.device)
    agent, steps, env_name, env_settings = recipe_for(
        arguments.protocol, plain=arguments.plain, list_cost=arguments.list_cost
    )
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
    from openclaw_jax.recommender.evaluation import describe_results
    from openclaw_jax.reporting.style import check_picture_path

    device, split = on_device(arguments.device), arguments.split
    out = arguments.out or arguments.run / f"success_by_turn{'_valid' * (split == 'valid')}.png"
    check_picture_path(out)
    run = _open(arguments.run)
    with device:
        results = recommender.evaluate(
            run,
            data=arguments.data,
            split=split,
            seed=arguments.seed,
            wrong_rate=arguments.wrong_rate,
            unsure_rate=arguments.unsure_rate,
            wrong_nos=arguments.wrong_nos,
            need_rate=arguments.need_rate,
        )
    results.plot(out)
    facts = {"folder": arguments.run, "split": split, **results.summary(), "picture": out}
    report(facts, f"{describe_results(results, split)}\nSee {out}", as_json=arguments.json)


def _chat(arguments: Chat) -> None:
    from openclaw_jax.recommender.chat.terminal import converse

    start_jax()
    talk = recommender.Conversation(
        _open(arguments.run),
        arguments.user,
        liked=arguments.liked,
        exclude=arguments.exclude,
        show_rated=arguments.show_rated,
        **arguments.options,
    )
    ending = converse(talk, sys.stdin, sys.stderr if arguments.json else sys.stdout)
    facts = {"chosen": talk.chosen, "chosen_id": talk.chosen_id, "answers": talk.answers}
    report(facts, ending, as_json=arguments.json)


def _serve(arguments: Serve) -> None:
    def announce(url: str) -> None:
        text = f"Talk at {url}. The service is described at {url}/openapi.json. Ctrl-C stops it."
        report({"url": url}, text, as_json=arguments.json)
        sys.stdout.flush()

    with on_device("cpu"), contextlib.suppress(KeyboardInterrupt):
        recommender.serve(
            _open(arguments.run),
            host=arguments.host,
            port=arguments.port,
            trust_users=arguments.trust_users,
            when_ready=announce,
            **arguments.options,
        )
