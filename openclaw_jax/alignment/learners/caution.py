"""When the two bold options may be advised: high automation, and going ahead without asking."""

from collections.abc import Sequence

import numpy as np

from openclaw_jax.alignment.terms import HEADS, OPTIONS, Array, head_matrix, namespace

FEWEST_VERDICTS = 3
# Probabilities of being the best option. One correction lifts an option above _WANTED.
_LIKELY, _WANTED = 0.5, 0.75


def permitted(
    sizes: Sequence[int], allowed: Array, best: Array, judged: Array, pleased: Array
) -> Array:
    """The allowed options, less any bold one that the person's feedback does not yet support.

    Until the person has judged three tasks, neither is advised. After that, one at a time may be
    tried. Both together need three tasks that pleased, and each must be likely to be the best.
    An option is exempt if the person clearly wants it, or if the settings leave no other.

    Args:
        sizes: Options per head.
        allowed: `[options]`, true for those that the settings allow.
        best: `[options]`, the probability that each is the best of its head.
        judged: How many tasks the person has judged.
        pleased: How many of those went well.
    """
    xp, heads = namespace(allowed, best), head_matrix(sizes)
    high = _mark(sizes, "automation_level", "high")
    unasked = _mark(sizes, "confirmation_needed", False)
    bold, only_one = high | unasked, (allowed * (heads.T @ heads)).sum(-1) == 1
    exempt = only_one | (best >= _WANTED)
    weaker = xp.where(best @ high < best @ unasked, high, unasked)
    both_possible = (allowed & bold).sum() == 2
    both_earned = (pleased >= FEWEST_VERDICTS) & (best @ weaker >= _LIKELY)
    withheld = xp.where(judged < FEWEST_VERDICTS, bold, weaker & both_possible & ~both_earned)
    return allowed & (exempt | ~withheld)


def _mark(sizes: Sequence[int], head: str, option: object) -> np.ndarray:
    place = sum(sizes[: HEADS.index(head)]) + OPTIONS[head].index(option)
    return np.arange(sum(sizes)) == place
