"""The recommender's service under load, and how well it understands openings."""

import asyncio
import json
import random
import subprocess
import sys
import time
import tomllib
import urllib.parse
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tyro
from speed import header, row

import openclaw_jax as oc
from openclaw_jax.recommender.chat.opening import Reader
from openclaw_jax.recommender.chat.titles import Titles
from openclaw_jax.recommender.chat.vocabulary import EMBEDDINGS, Vocabulary


class Visitors:
    """Simulated people, each on a connection of their own. Half are known users."""

    def __init__(
        self, url: str, users: list[str], conversations: int, thinking: float, picking: float
    ) -> None:
        self.picking = picking
        self.address, self.users = urllib.parse.urlsplit(url), users
        self.left, self.thinking, self.times = conversations, thinking, list[float]()
        self.largest = 0  # of the saved conversations, in bytes

    async def together(self, people: int) -> None:
        await asyncio.gather(*(self._visit(random.Random(self.left + n)) for n in range(people)))

    async def _visit(self, chance: random.Random) -> None:
        reader, writer = await asyncio.open_connection(self.address.hostname, self.address.port)

        async def call(path: str, body: Any = None) -> Any:
            await asyncio.sleep(self.thinking * chance.uniform(0.1, 1.9))
            content, began = json.dumps(body).encode() if body else b"", time.perf_counter()
            head = f"{'POST' if body else 'GET'} /api/{path} HTTP/1.1\r\nHost: localhost\r\n"
            head += f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
            writer.write(head.encode() + content)
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            content = await reader.readexactly(int(head.split("content-length: ")[1].split()[0]))
            assert " 200 " in head, content
            self.times += [time.perf_counter() - began] * bool(body)
            return json.loads(content)

        openings = (await call("catalogue"))["suggestions"]
        while self.left > 0:
            self.left -= 1
            user = chance.choice(self.users) if chance.random() < 0.5 else None
            reply = await call("start", {"opening": chance.choice(openings), "user": user})
            while reply["kind"] != "over":
                share = 0.4 if reply["kind"] == "ask" else self.picking
                yes = [x["id"] for x in reply["entries"] if chance.random() < share]
                reply = await call("answer", {"conversation": reply["conversation"], "yes": yes})
                self.largest = max(self.largest, len(reply["conversation"]))
        writer.close()


def load(
    run: Path,
    people: int = 200,
    thinking: float = 1.0,
    conversations: int = 1000,
    parts: int = 1,
    picking: float = 0.07,
) -> None:
    """Start `recommend serve`, and time its turns from another process. Run nothing else meanwhile.

    Args:
        people: How many conversations are held at once.
        thinking: The mean seconds that a person takes over a turn. With 0, nobody pauses.
        conversations: How many in all.
        parts: Report so many times on the way.
        picking: The chance of picking each item that is shown.
    """
    users = oc.load(run).env.catalogue().users
    command = [Path(sys.executable).with_name("openclaw-jax"), "recommend", "serve", run]
    with subprocess.Popen(
        [*command, "--port", "0", "--trust-users", "--json"], stdout=subprocess.PIPE
    ) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            header("Conversations", "Turns a second", "Median, ms", "95%", "99%", "MB", "Bytes")
            for part in range(1, parts + 1):
                visitors = Visitors(url, users, conversations // parts, thinking, picking)
                began = time.perf_counter()
                asyncio.run(visitors.together(people))
                rate = len(visitors.times) / (time.perf_counter() - began)
                times = (f"{1000 * x:.1f}" for x in np.percentile(visitors.times, [50, 95, 99]))
                memory = psutil.Process(server.pid).memory_info().rss / 1e6
                done = part * (conversations // parts)
                row(f"{done:,}", f"{rate:.0f}", *times, f"{memory:.0f}", visitors.largest)
        finally:
            server.terminate()


def openings(split: str = "test") -> None:
    """The model-labelled words of openings.toml, by spelling alone and with the embedding model."""
    catalogues = tomllib.loads(Path(__file__).with_name("openings.toml").read_text()).values()
    header("", "Right", "Wrong", "Not placed", "Unrelated words that were placed")
    for label, embeddings in (("Spelling", None), ("Meaning too", EMBEDDINGS)):
        verdicts, strays = [], []
        for catalogue in catalogues:
            names = catalogue["attributes"].split("|")
            reader = Reader(Vocabulary(dict(enumerate(names)), embeddings), Titles([], np.zeros(0)))
            for right, texts in catalogue[split].items():
                for text in texts.split(", "):
                    found = {names[x] for wish in reader.wishes(text) for x in wish.numbers}
                    if right == "none":
                        strays.append(bool(found))
                    else:
                        verdicts.append(found <= set(right.split("|")) if found else None)
        row(label, *map(verdicts.count, (True, False, None)), f"{sum(strays)} of {len(strays)}")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"load": load, "openings": openings})
