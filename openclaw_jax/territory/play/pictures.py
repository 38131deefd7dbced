"""A game as an animation."""

import jax
import numpy as np
from PIL import Image, ImageColor, ImageDraw

from openclaw_jax.envs.canvas import font
from openclaw_jax.reporting import style
from openclaw_jax.reporting.animation import Animation
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.rules import Board

_MOST_FRAMES = 200
_LINE = 22  # pixels
_NEUTRAL, _CITY, _ROCK, _FOG = "#F4F4F4", "#8C8C8C", "#4D4D4D", 0.72


def animate(boards: Board, first: str, others: str) -> Animation:
    """Boards `[ticks]` with all armies shown; what seat 0 cannot see is dimmed."""
    ticks = np.unique(np.linspace(0, len(boards.tick) - 1, _MOST_FRAMES).round().astype(int))
    shown = jax.tree.map(lambda x: x[ticks], boards)
    sets = shown.mountains, shown.cities, shown.crowns, shown.land, grid.around(shown.land[:, 0])
    names = [first] + [others] * (int(shown.players[0]) - 1)
    layers = zip(*(np.asarray(grid.unpack(x)) for x in sets), shown.army, strict=True)
    frames = []
    for tick, (*terrain, land, visible, army) in zip(ticks, layers, strict=True):
        title = f"Tick {tick}"
        if tick == ticks[-1]:
            result = "loses" if not land[0].any() else "draws" if land[1:].any() else "wins"
            title += f": {first} {result}"
        frames.append(_frame(terrain, land, visible, army, names, title))
    return Animation(frames, frames_per_second=10)


def _frame(
    terrain: list[np.ndarray],
    land: np.ndarray,
    visible: np.ndarray,
    army: np.ndarray,
    names: list[str],
    title: str,
) -> Image.Image:
    size = len(army)
    side = max(26, 420 // size)
    colors = [style.color(seat) for seat in range(6)] + ["#7B3FA0", "#8C6D31"]
    image = Image.new("RGB", (side * size, side * size + _LINE * (len(names) + 2)), "white")
    draw, large, small = ImageDraw.Draw(image), font(14), font(side * 3 // 8)
    draw.text((4, 3), title, "black", large)
    for row, column in np.ndindex(size, size):
        mountain, city, crown = (x[row, column] for x in terrain)
        holders = np.flatnonzero(land[:, row, column])
        fill = colors[holders[0]] if len(holders) else _CITY if city else _NEUTRAL
        shade = tuple(
            int(x * (1 if visible[row, column] else _FOG)) for x in ImageColor.getrgb(fill)
        )
        corner = np.array([column * side, row * side + _LINE])

        def points(*shares: tuple[float, float], corner: np.ndarray = corner) -> list[float]:
            return (corner + np.array(shares) * (side - 2)).ravel().tolist()

        draw.rectangle(points((0, 0), (1, 1)), shade)
        if mountain:
            draw.polygon(points((0.1, 0.85), (0.5, 0.15), (0.9, 0.85)), _ROCK)
        if city:
            draw.ellipse(points((0.04, 0.04), (0.96, 0.96)), outline="white", width=1)
        if crown:
            peaks = (0.2, 0.3), (0.2, 0), (0.35, 0.17), (0.5, 0), (0.65, 0.17), (0.8, 0), (0.8, 0.3)
            draw.polygon(points(*peaks), "#FFE14D")
        if number := int(army[row, column]):
            text = str(number) if number < 1000 else f"{number // 1000}k"
            x, y = points((0.5, 0.62 if crown else 0.52))
            draw.text((x, y), text, "white", small, "mm")
    for seat, name in enumerate(names):
        top, held = side * size + _LINE * (seat + 1) + 3, land[seat]
        draw.rectangle((4, top + 2, 17, top + 15), colors[seat])
        totals = f"land {held.sum()}, army {army[held].sum():,}" if held.any() else "out"
        draw.text((24, top), f"{name[:28]}: {totals}", "black", large)
    key = f"Rings are cities. Dim cells are hidden from {names[0][:16]}."
    draw.text((4, image.height - _LINE + 4), key, _ROCK, font(11))
    return image
