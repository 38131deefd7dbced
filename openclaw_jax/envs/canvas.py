"""Drawing an environment's state with simple shapes."""

import functools
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT, _OVERSAMPLING = 560, 300, 2


@functools.cache
def font(pixels: int) -> ImageFont.FreeTypeFont:
    """The plots' font."""
    from matplotlib.font_manager import findfont  # which is slow to import

    return ImageFont.truetype(findfont("DejaVu Sans"), pixels)


class Canvas:
    """A frame to draw on, in pixels from its top left corner."""

    def __init__(self) -> None:
        self._image = Image.new("RGB", (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING), "white")
        self._draw = ImageDraw.Draw(self._image)

    @staticmethod
    def _scaled(*points: Any) -> list[float]:
        return (np.array(points, float).ravel() * _OVERSAMPLING).tolist()

    def line(self, points: Any, color: Any, width: int) -> None:
        """A line through several points."""
        self._draw.line(self._scaled(*points), color, width * _OVERSAMPLING, "curve")

    def box(self, top_left: Any, bottom_right: Any, color: Any) -> None:
        """A filled rectangle."""
        self._draw.rectangle(self._scaled(top_left, bottom_right), color)

    def disc(self, centre: Any, radius: float, color: Any) -> None:
        """A filled circle."""
        self._draw.ellipse(self._scaled(np.subtract(centre, radius), np.add(centre, radius)), color)

    def text(self, place: Any, text: str, anchor: str = "mm") -> None:
        """A label."""
        x, y = self._scaled(place)
        self._draw.text((x, y), text, "#222222", font(13 * _OVERSAMPLING), anchor)

    def finished(self) -> np.ndarray:
        """The frame, with smooth edges."""
        return np.asarray(self._image.reduce(_OVERSAMPLING))
