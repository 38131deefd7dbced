"""Each peer library in a virtual environment of its own, with this Python and this JAX."""

import compileall
import importlib.metadata
import io
import re
import subprocess
import sys
import tarfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORKERS = {
    "ours": "with_openclaw.py",
    "rejax": "with_rejax.py",
    "sbx": "with_sb3.py",
    "sb3": "with_sb3.py",
    "bandits": "with_bandits.py",
    "brax": "with_brax.py",
}


def _installed() -> dict[str, str]:
    return {d.name.lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()}


def _requirements(peer: str) -> list[str]:
    installed = _installed()
    # JAX with its accelerator plugins, and what decides how fast it imports.
    shared = [
        n
        for n in installed
        if n.startswith(("jax", "libtpu")) or n in ("ml-dtypes", "flax", "optax")
    ]
    jax = [
        f"{n}{'[with-cuda]' if n.endswith('-plugin') else ''}=={installed[n]}"
        for n in sorted(shared)
    ]
    physics = [f"{n}=={installed[n]}" for n in ("brax", "mujoco", "mujoco-mjx") if n in installed]
    if peer == "sbx" and tuple(map(int, installed["jax"].split(".")[:2])) >= (0, 12):
        jax = ["jax<0.12"]  # the newest that SBX runs on
    return {
        "rejax": ["rejax==0.1.3", "gymnax==0.0.9", "six", "optuna", *physics, *jax],
        "sbx": ["sbx-rl==0.28.*", "torch==2.13.0", *jax],
        "sb3": [
            "stable-baselines3==2.9.*",
            "sb3-contrib==2.9.*",
            "ale-py==0.12.1",
            "box2d",
            "opencv-python-headless",
            "pygame-ce",
            "torch==2.13.0",
        ],
        "bandits": ["openclaw-alignment==1.0.0", "vowpalwabbit==9.11.9", "torch==2.13.0"],
    }[peer]


def _is_interpreter(library: str) -> bool:
    return Path(library).name.startswith("python") and Path(library).is_file()


def python_for(library: str) -> Path:
    """The interpreter that has a library, installing it first if need be."""
    if _is_interpreter(library):
        return Path(library).absolute()
    if library == "ours" or library not in WORKERS or library in _installed():
        return Path(sys.executable)
    folder = ROOT / ".envs" / f"{library}-python{sys.version_info.major}.{sys.version_info.minor}"
    python, stamp, wanted = folder / "bin" / "python", folder / "installed", _requirements(library)
    if not stamp.exists() or stamp.read_text().split() != wanted:
        print(f"Installing {library} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True, symlinks=True)
        # pip compiles bytecode; without it, imports take four times as long.
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "--compile", *wanted], check=True
        )
        stamp.write_text("\n".join(wanted))
    return python


def command(library: str, *arguments: str) -> list[str]:
    """The command that starts the worker of a library, a variant of ours or a commit of ours."""
    library = library.removesuffix("-concurrent")  # which its worker reads from the job
    worker = ROOT / "bench" / "workers" / WORKERS.get(library, WORKERS["ours"])
    words = [str(python_for(library)), str(worker), *arguments]
    if library in WORKERS or library.startswith(("with-", "without-")) or _is_interpreter(library):
        return words
    return ["env", f"PYTHONPATH={_source_at(library)}", *words]


def _source_at(revision: str) -> Path:
    """A folder with this package as it was at a git revision."""
    found = subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    if not (commit := found.stdout.strip()):
        sys.exit(f"{revision} is neither a peer nor a commit. Try rejax, sbx, sb3 or HEAD~1.")
    folder = ROOT / ".envs" / f"commit-{commit}"
    if not folder.exists():
        archiving = ["git", "archive", commit, "openclaw_jax", "pyproject.toml"]
        packed = subprocess.check_output(archiving, cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(folder, filter="data")
        compileall.compile_dir(folder, quiet=1)
        _add_dropped_dependencies(folder)
    return folder


def _add_dropped_dependencies(folder: Path) -> None:
    """Install beside an earlier commit what it needed and we no longer do."""
    project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    installed = _installed()
    for requirement in project["dependencies"]:
        if re.split(r"[^\w-]", requirement)[0] not in installed:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--target", folder, requirement], check=True)
