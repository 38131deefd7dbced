"""Score openclaw-alignment and Vowpal Wabbit on simulated users.

The two arguments are tables of users: the first for tuning, the second for the reported scores.
"""

import functools
import io
import itertools
import json
import sys
import tempfile

import numpy as np
import vowpalwabbit
from alignment_users import ACTIONS, Fields, Learner, scores
from lib import RLLearner


def reference(folder: str, user: int) -> Learner:
    np.random.seed(user)
    learner = RLLearner(f"{folder}/{user}", f"{folder}/{user}.json")
    return learner.get_recommended_action, lambda *told: learner.learn_from_task(*told[:2])


def wabbit(options: str, target: str, user: int) -> Learner:
    """SquareCB over all allowed actions, with each head crossed with the context."""
    workspace = vowpalwabbit.Workspace(f"--cb_explore_adf --squarecb -q ca --quiet {options}")
    generator, last = np.random.default_rng(user), {}

    def advise(context: Fields) -> Fields:
        allowed = [a for a in ACTIONS if a["confirmation_needed"] or context["task_type"] != "T4"]
        cues = " ".join([context["task_type"], context["user_mood"], *context["tech_stack"]])
        lines = [f"shared |c {cues}"]
        lines += ["|a " + " ".join(f"{k}={x}" for k, x in action.items()) for action in allowed]
        chances = np.array(workspace.predict(lines))
        pick = generator.choice(len(allowed), p=chances / chances.sum())
        last.update(lines=lines, pick=pick + 1, chance=chances[pick])
        return allowed[pick]

    def tell(context: Fields, result: Fields, reward: float) -> None:
        if target == "feedback":
            said = {"rating": np.nan, "accepted": np.nan, "revisions": np.nan} | result[
                "user_feedback"
            ]
            values = [(said["rating"] - 1) / 4, said["accepted"], 1 - said["revisions"] / 5]
            if np.isnan(values).all():
                return
            reward = np.average(np.nan_to_num(values), weights=~np.isnan(values) * [3, 1, 2])
        lines, pick = last["lines"], last["pick"]
        lines[pick] = f"0:{0.6 - reward}:{last['chance']} {lines[pick]}"
        workspace.learn(lines)

    return advise, tell


def main() -> None:
    answers, sys.stdout = sys.stdout, io.StringIO()  # openclaw-alignment prints as it goes
    tuning, reporting = (dict(np.load(path)) for path in sys.argv[1:])
    options = [f"--gamma_scale {g} -l {rate}" for g in (300, 1000, 3000) for rate in (0.1, 0.5)]
    candidates = {
        f"Vowpal Wabbit `{line}`, on {target}": functools.partial(wabbit, line, target)
        for line, target in itertools.product(options, ("reward", "feedback"))
    }
    best = max(candidates, key=lambda name: scores(tuning, candidates[name]).mean())
    with tempfile.TemporaryDirectory() as folder:
        learners = {
            "openclaw-alignment 1.0.0": functools.partial(reference, folder),
            best: candidates[best],
        }
        json.dump({k: scores(reporting, x).tolist() for k, x in learners.items()}, answers)


if __name__ == "__main__":
    main()
