"""`openclaw-jax`: finds the command, and turns errors into one message and an exit status."""

import importlib
import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import openclaw_jax
from openclaw_jax.cli.parser import HelpRequested, choose
from openclaw_jax.core.errors import DivergedError, InputError, JobsFailedError, PeerLostError
from openclaw_jax.core.formatting import printable
from openclaw_jax.core.sigterm import deadline_after_sigterm

# Each command is the module of its name, imported only when it is run.
COMMANDS = {
    "train": "Train an agent, or resume a run",
    "sweep": "Train many seeds and a grid of settings together",
    "tune": "Search for good settings",
    "jobs": "Run a file of jobs, here or on a Dask cluster",
    "evaluate": "Play whole episodes with a trained run",
    "plot": "Draw learning curves",
    "report": "Write one HTML page about runs",
    "replay": "Animate an episode of a trained run",
    "export": "Write a run's policy for ONNX Runtime, jax.export or load_policy",
    "compare": "Train several agents over seeds, and compare them",
    "baseline": "Show our recorded results on standard tasks, or train one again",
    "align": "Learn how a person likes coding tasks done; JSON in and out",
    "traffic": "Calibrate a freeway, and compare speed limits in its model or in SUMO",
    "recommend": "Train a conversational recommender, evaluate it, or chat with it",
    "territory": "Play matches of the territory game, or animate one",
    "list": "Show the agents, environments and presets",
}

_ABOUT = "Reinforcement learning in JAX. Try `openclaw-jax train ppo Pendulum-v1`."


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 1 (failed), 2 (bad input), 3 (lost a host) or 130."""
    argv = list(sys.argv[1:] if argv is None else argv)
    if argv == ["--version"]:
        print(openclaw_jax.__version__)
        return 0
    # SIGTERM saves the run, just as Ctrl-C does.
    earlier = {
        s: signal.signal(s, signal.default_int_handler) for s in (signal.SIGINT, signal.SIGTERM)
    }
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for an environment given as module:Class
    try:
        argv = choose("", argv, COMMANDS, _ABOUT)
        with warnings.catch_warnings(), deadline_after_sigterm():
            warnings.showwarning = _show_warning
            importlib.import_module(f"openclaw_jax.cli.{argv[0]}").run(argv[1:])
    except HelpRequested as request:
        print(request)
    except InputError as error:
        return _fail(argv, str(error), 2)
    except (DivergedError, JobsFailedError) as error:
        return _fail(argv, str(error), 1)
    except PeerLostError as error:
        _fail(argv, str(error), 3)
        sys.stdout.flush()
        os._exit(3)  # leaving in the usual way would wait for the lost host
    except KeyboardInterrupt as error:
        return _fail(argv, str(error) or "Interrupted.", 130, prefix="")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _fail(argv, f"Cannot use {error.filename or 'a file'}: {error.strerror}.", 2)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return 0


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(printable(f"warning: {message}"), file=sys.stderr)


def _fail(argv: Sequence[str], message: str, status: int, prefix: str = "error: ") -> int:
    print(printable(prefix + message), file=sys.stderr)
    # The mistake may have stopped the parser, so the words themselves are searched for --json.
    if "--json" in argv or (argv[:1] == ["align"] and argv[1:2] != ["serve"]):
        print(json.dumps({"error": message}))
    return status
