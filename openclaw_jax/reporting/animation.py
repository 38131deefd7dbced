"""Animations, as GIF or MP4 files and in notebooks."""

import base64
import functools
import io
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable, write_file

_LAST_FRAME_MS = 2500


class Animation:
    """Frames that repeat, with a pause at the last. A notebook shows it as a cell's result."""

    def __init__(self, frames: Sequence[Image.Image], *, frames_per_second: float) -> None:
        self.frames, self._rate = list(frames), frames_per_second
        self._durations = [round(1000 / frames_per_second)] * (len(frames) - 1) + [_LAST_FRAME_MS]

    def __repr__(self) -> str:
        return f"Animation({len(self.frames)} frames)"

    @staticmethod
    def check_path(path: PathLike | None) -> None:
        """Refuse a path that is not of a GIF or an MP4 file, or that holds someone else's file."""
        if path is None:
            return
        if Path(path).suffix.lower() not in (".gif", ".mp4"):
            raise InputError(f"{path} must end in .gif or .mp4. Try replay.gif.")
        if Path(path).suffix.lower() == ".mp4":
            require("imageio_ffmpeg", "video")
        check_replaceable(path)

    def save(self, path: PathLike) -> None:
        """Write a GIF file, or with the extra `video` an MP4 file."""
        self.check_path(path)
        write_file(path, self._gif if Path(path).suffix.lower() == ".gif" else self._mp4())

    def _mp4(self) -> bytes:
        """H.264, which needs even sides, so an odd one loses its last pixel."""
        width, height = (side - side % 2 for side in self.frames[0].size)
        pixels = b"".join(frame.crop((0, 0, width, height)).tobytes() for frame in self.frames)
        words = [require("imageio_ffmpeg", "video").get_ffmpeg_exe(), "-v", "error"]
        words += f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self._rate} -i -".split()
        words += ["-c:v", "libx264", "-crf", "20", "-pix_fmt", "yuv420p", "-movflags", "faststart"]
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*words, path := Path(folder, "replay.mp4")], input=pixels, check=True)
            return path.read_bytes()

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
