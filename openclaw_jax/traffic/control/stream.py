"""A controller on a stream of JSON lines."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from openclaw_jax.traffic.model.controller import Controller

LONGEST_LINE = 1_000_000  # bytes


def answers(controller: Controller, stream: BinaryIO) -> Iterator[dict[str, Any]]:
    """A decision for each line that is not blank. A bad line is a minute without readings."""
    while line := stream.readline(LONGEST_LINE + 1):
        if not line.strip():
            continue
        try:
            readings, extra = _readings(line, stream), {}
        except (ValueError, RecursionError) as error:
            readings, extra = {}, {"error": f"This line counts as no readings: {error}"}
        if isinstance(time := readings.get("time"), str | int | float):
            extra["time"] = time  # type: ignore[assignment]
        yield extra | controller.step(readings)._asdict()


def _readings(line: bytes, stream: BinaryIO) -> dict[str, Any]:
    if len(line) > LONGEST_LINE:
        while line and not line.endswith(b"\n"):
            line = stream.readline(LONGEST_LINE)
        raise ValueError(f"it is longer than {LONGEST_LINE:,} bytes")
    if not isinstance(readings := json.loads(line), dict):
        raise ValueError('it must be an object, such as {"D1": {"flow": 4200, "speed": 88}}')
    return readings
