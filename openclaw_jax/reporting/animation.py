"""Animations, as GIF files and in notebooks."""

import base64
import functools
import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.font_manager import findfont
from PIL import Image, ImageFont

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable, write_file

_LAST_FRAME_MS = 2500


@functools.cache
def font(pixels: int) -> ImageFont.FreeTypeFont:
    """The plots' font."""
    return ImageFont.truetype(findfont("DejaVu Sans"), pixels)


class Animation:
    """Frames that repeat, with a pause at the last. A notebook shows it as a cell's result."""

    def __init__(self, frames: Sequence[Image.Image], *, frames_per_second: float) -> None:
        self.frames = list(frames)
        self._durations = [round(1000 / frames_per_second)] * (len(frames) - 1) + [_LAST_FRAME_MS]

    def __repr__(self) -> str:
        return f"Animation({len(self.frames)} frames)"

    @staticmethod
    def check_path(path: PathLike | None) -> None:
        """Refuse a path that is not of a GIF file, or that holds someone else's file."""
        if path is None:
            return
        if Path(path).suffix.lower() != ".gif":
            raise InputError(f"{path} must end in .gif. Try replay.gif.")
        check_replaceable(path)

    def save(self, path: PathLike) -> None:
        """Write a GIF file."""
        self.check_path(path)
        write_file(path, self._gif)

    def _repr_html_(self) -> str:
        return (
            f'<img alt="replay" src="data:image/gif;base64,{base64.b64encode(self._gif).decode()}">'
        )

    @functools.cached_property
    def _gif(self) -> bytes:
        # One palette for all frames keeps colours steady, and lets a frame store only its changes.
        sample = self.frames[:: max(1, len(self.frames) // 6)] + self.frames[-1:]
        width, height = sample[0].size
        sheet = Image.new("RGB", (width, height * len(sample)))
        for index, frame in enumerate(sample):
            sheet.paste(frame, (0, index * height))
        palette = sheet.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=2)
        first, *rest = (f.quantize(palette=palette, dither=Image.Dither.NONE) for f in self.frames)
        content = io.BytesIO()
        first.save(
            content, "GIF", save_all=True, append_images=rest, duration=self._durations, loop=0
        )
        return content.getvalue()
