"""The pictures of suites' states as arrays, whatever the suites draw them with."""

import atexit
import contextlib
import functools
import importlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require

_HEIGHT, _WIDTH = 300, 400  # of MuJoCo's pictures
_PIXELS = 480  # the longer side of a figure
# Black for an empty cell, and then a colour for each plane.
_COLORS = "000000 56B4E9 FFFFFF 6E6E6E E69F00 009E73 D55E00 CC79A7 F0E442 0072B2 9650DC"
_PLANES = np.frombuffer(bytes.fromhex(_COLORS), np.uint8).reshape(-1, 3)


def of_planes(obs: Any) -> np.ndarray:
    """A grid `[height, width, planes]`, as MinAtar has it. Each cell shows its highest plane."""
    return _PLANES[((np.asarray(obs) > 0) * np.arange(1, obs.shape[-1] + 1)).max(-1)]


def of_svg(text: str) -> Image.Image:
    """A vector drawing."""
    content = require("resvg_py", "pgx").svg_to_bytes(
        svg_string=text, background="white", width=_PIXELS
    )
    return Image.open(io.BytesIO(bytes(content)))


@contextlib.contextmanager
def unshown_figures() -> Iterator[Any]:
    """A block in which a suite may draw with pyplot, which it yields. Nothing is shown or kept."""
    from matplotlib import pyplot

    before = set(pyplot.get_fignums())
    with pyplot.ioff(), contextlib.redirect_stdout(io.StringIO()):
        try:
            yield pyplot
        finally:
            for number in set(pyplot.get_fignums()) - before:
                pyplot.close(number)


def of_figure(figure: Any) -> Image.Image:
    """A Matplotlib figure."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=_PIXELS / max(figure.get_size_inches()))
    return Image.open(content)


def of_animation(animation: Any) -> Image.Image:
    """The last frame of a Matplotlib animation."""
    from matplotlib.animation import AbstractMovieWriter

    frames = []

    class Grabbing(AbstractMovieWriter):
        def setup(self, fig: Any, outfile: Any, dpi: Any = None) -> None:
            self.fig = fig

        def grab_frame(self, **options: Any) -> None:
            frames.append(of_figure(self.fig))

        def finish(self) -> None:
            pass

    animation.save("unused", Grabbing())
    return frames[-1]


def of_physics(model: Any, qpos: Any, **more: Any) -> np.ndarray:
    """A MuJoCo model at these coordinates, through its first camera. `more` also sets its data."""
    mujoco = require("mujoco", "brax")
    data, (gl, context, scene) = mujoco.MjData(model), _renderer(model)
    for name, value in {"qpos": qpos, **more}.items():
        getattr(data, name)[:] = value
    mujoco.mj_forward(model, data)
    camera, frame = mujoco.MjvCamera(), mujoco.MjrRect(0, 0, *_size(model))
    mujoco.mjv_defaultFreeCamera(model, camera)
    if model.ncam:
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
    everything = mujoco.mjtCatBit.mjCAT_ALL
    mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, everything, scene)
    pixels = np.empty((frame.height, frame.width, 3), np.uint8)
    gl.make_current()
    mujoco.mjr_render(frame, scene, context)
    mujoco.mjr_readPixels(pixels, None, frame, context)
    return pixels[::-1]


def _size(model: Any) -> tuple[int, int]:
    return min(_WIDTH, model.vis.global_.offwidth), min(_HEIGHT, model.vis.global_.offheight)


@functools.lru_cache(1)
def _renderer(model: Any) -> tuple[Any, Any, Any]:
    mujoco, gl = require("mujoco", "brax"), _open_gl()
    gl.make_current()
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    scene = mujoco.MjvScene(model, maxgeom=10_000)
    for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
        scene.flags[effect] = False  # without a GPU, these take most of the time
    return gl, context, scene


@functools.cache
def _open_gl() -> Any:
    """A context of OpenGL. MuJoCo's default needs a screen, which a server lacks."""
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    try:
        backend = "mujoco" if has_screen or "MUJOCO_GL" in os.environ else "mujoco.egl"
        gl = importlib.import_module(backend).GLContext(_WIDTH, _HEIGHT)
    except Exception as error:
        raise InputError(
            f"MuJoCo draws with OpenGL, which cannot start here: {error}. On Debian or Ubuntu, "
            "install the packages libegl1 and libgl1-mesa-dri."
        ) from error
    atexit.register(gl.free)
    atexit.register(_renderer.cache_clear)
    return gl
