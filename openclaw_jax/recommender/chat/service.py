"""Conversations as a JSON service, with a page on which a person can hold one.

The service keeps no conversation. Each reply holds it as a value, which the next request returns.
"""

import contextlib
import functools
import logging
import threading
from collections.abc import AsyncIterator
from importlib import resources
from typing import Annotated, Literal

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field

import openclaw_jax as oc
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.text import without_controls
from openclaw_jax.recommender.chat.conversation import Conversation, Understood
from openclaw_jax.recommender.chat.model import Model, Source
from openclaw_jax.recommender.chat.story import MOST_LIKED, Story
from openclaw_jax.recommender.data.edits import signature
from openclaw_jax.training.run import Run

MOST_BYTES, MOST_EXCLUDED = 256_000, 10_000  # in one request
_WATCH_SECONDS = 1.0
_PAGE = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
}
_log = logging.getLogger("uvicorn.error")
_Label = Annotated[str, Field(max_length=1000)]
_Excluded = Annotated[list[_Label], Field(max_length=MOST_EXCLUDED)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class StartRequest(_Request):
    """The beginning of a conversation."""

    opening: str | list[str] = Field("", description="Ordinary words, or attributes' names or ids.")
    user: _Label | None = Field(None, description="One whom the catalogue lacks counts as new.")
    liked: list[_Label] = Field(
        [], max_length=MOST_LIKED, description="For a new user: titles or ids that they like."
    )
    exclude: _Excluded = Field([], description="The ids of items that must not be shown.")
    show_rated: bool = Field(False, description="Also show what the user has already liked.")


class StepRequest(_Request):
    """A conversation to go on with."""

    conversation: str = Field(description="As the last reply gave it.")
    exclude: _Excluded | None = Field(
        None, description="Replaces the excluded items. If those were over 64, it is needed."
    )


class AnswerRequest(StepRequest):
    """The ids of the entries that are wanted, or left open. All others are refused."""

    yes: list[_Label] = Field([], max_length=10)
    unsure: list[_Label] = Field([], max_length=10)


class Entry(BaseModel):
    """An attribute that is asked about; or an item, with the answers for and against it."""

    id: str
    name: str
    has: list[str] = Field(default=[], description="Wanted, and it has them.")
    lacks: list[str] = Field(default=[], description="Wanted, but it lacks them.")
    despite: list[str] = Field(default=[], description="Refused, but it has them.")


class Words(BaseModel):
    """Some words of the opening, and what they were taken for."""

    words: str
    kind: Literal["wanted", "refused", "liked", "unknown"]
    names: list[str]


class Said(BaseModel):
    """An answer so far."""

    name: str
    answer: Literal["yes", "no", "not sure"]


class Reply(BaseModel):
    """Where a conversation stands."""

    conversation: str = Field(description="Send it with the next request.")
    kind: Literal["ask", "recommend", "over"]
    entries: list[Entry]
    chosen: Entry | None = Field(description="The item that was picked.")
    answers: list[Said]
    liked: list[str] = Field(description="The names of the items that the lists resemble.")
    understood: list[Words] = Field(description="Only in the reply to /api/start.")
    can_undo: bool


class Overview(BaseModel):
    """The catalogue that is being served."""

    items: int
    suggestions: list[str] = Field(description="Attributes to open with.")


class Refusal(BaseModel):
    """Why a request was refused."""

    detail: str


class Served:
    """The model in use. A newer one takes its place once it is ready, so no turn waits for it."""

    def __init__(self, run: Run, source: Source) -> None:
        self._run, self.model = run, _ready(Model(run, source))
        self._tried = self._seen = self.model.signature

    def watch(self, stop: threading.Event) -> None:
        """Follow the catalogue's files until told to stop."""
        while not stop.wait(_WATCH_SECONDS):
            self.refresh()

    def refresh(self) -> None:
        """Read the catalogue if it has changed, and is the same as at the last look."""
        source = self.model.source
        before, self._seen = self._seen, signature(source.folder)
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            model = _ready(Model(self._run, source))
        except Exception as error:  # whatever went wrong, the service must go on watching
            _log.warning("The catalogue has changed, but the old one stays in use. %s", error)
            return
        if signature(source.folder) == model.signature:  # else it was being written meanwhile
            self.model = model
            _log.warning("The catalogue has changed: %d items.", len(model.shelf.items.ids))


def _ready(model: Model) -> Model:
    """Do now what the first conversations would have to wait for."""
    talk, shelf = Conversation(model), model.shelf
    talk.start(shelf.attributes.ids[shelf.commonest[0]])
    if model.source.tolerant:
        talk.start()
    shelf.titles.find("")
    shelf.vocabulary.meant(["ready"])
    shelf.odds.of_liked([0])
    return model


def make_app(served: Served, *, hosts: list[str], trust_users: bool) -> FastAPI:
    """The service as an ASGI application.

    Args:
        hosts: The names under which it may be reached.
        trust_users: Let callers talk as any user, and so see what suits that user.
    """

    @contextlib.asynccontextmanager
    async def watching(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=served.watch, args=(stop,), daemon=True).start()
        yield
        stop.set()

    app = FastAPI(
        title="Conversational recommender",
        version=oc.__version__,
        description=__doc__,
        docs_url=None,  # both pages would load scripts from other sites
        redoc_url=None,
        lifespan=watching,
        max_body_size=MOST_BYTES,
        responses={"4XX": {"model": Refusal}},
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.add_exception_handler(InputError, _refused)
    app.add_exception_handler(RequestValidationError, _refused)
    for path, (name, kind) in _PAGE.items():
        page = resources.files(__package__).joinpath(name).read_bytes()
        app.add_route(path, functools.partial(_page, page, kind), include_in_schema=False)

    def check_user(user: str | None) -> None:
        if user is not None and not trust_users:
            raise InputError(
                "This service takes only new users, since it cannot check who is calling. If only "
                "your own site's code can reach it, start it with --trust-users."
            )

    def resumed(request: StepRequest) -> Conversation:
        if not trust_users:
            check_user(Story.from_json(request.conversation).user or None)
        return Conversation.from_json(served.model, request.conversation, exclude=request.exclude)

    # A turn takes about a millisecond, so handing it to a thread would only slow it.
    @app.get("/api/catalogue")
    async def catalogue() -> Overview:
        """The number of items, and things to open with."""
        model = served.model
        suggestions = Conversation(model).suggestions()
        return Overview(items=len(model.shelf.items.ids), suggestions=suggestions)

    @app.post("/api/start")
    async def start(request: StartRequest) -> Reply:
        """Begin a conversation."""
        check_user(request.user)
        # A site learns of new users and drops items before the catalogue does.
        model = served.model
        lacking = [x for x in request.liked if not model.shelf.find(x, mistyped=True)]
        talk = Conversation(
            model,
            request.user if model.shelf.users.named(request.user or "") else None,
            liked=[x for x in request.liked if x not in lacking],
            exclude=request.exclude,
            show_rated=request.show_rated,
        )
        talk.start(request.opening)
        talk.understood += [Understood(x, "unknown", []) for x in lacking]
        return _reply(talk)

    @app.post("/api/answer")
    async def answer(request: AnswerRequest) -> Reply:
        """Answer a question, or pick an item or none."""
        (talk := resumed(request)).answer(request.yes, unsure=request.unsure)
        return _reply(talk)

    @app.post("/api/show")
    async def show(request: StepRequest) -> Reply:
        """End the questions, and just show items."""
        (talk := resumed(request)).show_items()
        return _reply(talk)

    @app.post("/api/undo")
    async def undo(request: StepRequest) -> Reply:
        """Take back the last answer."""
        (talk := resumed(request)).undo()
        return _reply(talk)

    @app.post("/api/resume")
    async def resume(request: StepRequest) -> Reply:
        """Give a stored conversation's prompt again."""
        return _reply(resumed(request))

    return app


def _reply(talk: Conversation) -> Reply:
    prompt, chosen = talk.prompt, talk.chosen
    if prompt is not None and prompt.kind == "recommend":
        entries = [Entry(**reason._asdict()) for reason in talk.reasons()]
    else:
        pairs = zip(prompt.ids, prompt.names, strict=True) if prompt else ()
        entries = [Entry(id=text, name=name) for text, name in pairs]
    return Reply(
        conversation=talk.to_json(),
        kind=prompt.kind if prompt else "over",
        entries=entries,
        chosen=None if chosen is None else Entry(id=str(talk.chosen_id), name=chosen),
        answers=[Said(name=name, answer=answer) for name, answer in talk.answers],  # type: ignore[arg-type]
        liked=talk.liked,
        understood=[Words(**words._asdict()) for words in talk.understood],
        can_undo=talk.can_undo,
    )


async def _page(content: bytes, kind: str, _: Request) -> Response:
    return Response(content, media_type=kind, headers=_PAGE_HEADERS)


async def _refused(request: Request, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}. See /openapi.json."
        if "json" not in request.headers.get("content-type", ""):
            detail = "Send the request as JSON, with Content-Type: application/json."
    return JSONResponse({"detail": without_controls(detail)}, 400)
