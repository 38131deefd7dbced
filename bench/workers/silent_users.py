"""Simulated people who never say what they think. They only approve, deny, commit and revert."""

import random
from pathlib import Path
from typing import Any

from openclaw_jax.alignment.hook import Hook

_EDIT = {"tool": "edit", "path": "cart.py", "lines": 12}
_COMMIT = {"tool": "exec", "command": "git commit -am 'Extend the cart'", "exit_code": 0}
_REVERT = {"tool": "exec", "command": "git revert HEAD", "exit_code": 0}


def objections(seed: int, share: float, tasks: int) -> list[bool]:
    """Which tasks somebody objects to, who does so at random."""
    chance = random.Random(seed)
    return [chance.random() < share for _ in range(tasks)]


def asked(home: str | Path, seed: int, objects: list[bool]) -> list[bool]:
    """Whether the person was asked in each task. Unwanted work that went ahead is reverted."""
    hook, found = Hook(home, "default"), []

    def send(event: str, **fields: Any) -> dict[str, Any]:
        return hook.answer({"event": event, "conversation": "one", **fields}, seed)

    for number, is_unwanted in enumerate(objects):
        found.append(send("turn_start", request=f"Add field {number} to the cart")["ask_first"])
        if found[-1] and is_unwanted:
            send("turn_end", approvals=["deny"])
        else:
            send("turn_end", calls=[_EDIT, _COMMIT], approvals=["allow-once"] * found[-1])
            if is_unwanted:
                send("turn_start", request="git revert HEAD")
                send("turn_end", calls=[_REVERT])
        send("conversation_end")
    return found
