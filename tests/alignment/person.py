"""A simulated user in plain Python, who shares no code with Alignment-v1."""

import random

from openclaw_jax.alignment.terms import OPTIONS

HEADS = list(OPTIONS)


class Person:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.change()

    def change(self):
        self.likes = {}

    def context(self):
        return {
            "task_type": self.random.choice(["T1", "T2", "T2", "T3", "T4"]),
            "user_mood": self.random.choice(["focused", "relaxed", "stressed"]),
            "tech_stack": [self.random.choice(["python", "typescript", "go"])],
        }

    def liking(self, context, head, option):
        cues = [None, context["task_type"], context["user_mood"], context["tech_stack"][0]]
        return sum(
            self.likes.setdefault((cue, head, option), self.random.gauss(0, 0.5 if cue else 1))
            for cue in cues
        )

    def score(self, context, action):
        """The liking above that of a random action, and the same for the best one."""
        gained = possible = 0
        for head, options in OPTIONS.items():
            values = {option: self.liking(context, head, option) for option in options}
            mean = sum(values.values()) / len(values)
            gained += values[action[head]] - mean
            possible += max(values.values()) - mean
        return gained, possible

    def result(self, context, action):
        gained, possible = self.score(context, action)
        felt = 0.5 + 0.45 * gained / possible
        feedback = {
            "accepted": self.random.random() < felt,
            "revisions": max(0, round(3 * (1 - felt) + self.random.gauss(0, 0.8))),
            "rating": min(5, max(1, round(1 + 4 * felt + self.random.gauss(0, 0.6)))),
        }
        return {"duration": self.random.uniform(60, 3000), "user_feedback": feedback}

    def work(self, engine, tasks):
        """The score over some tasks."""
        scores = []
        for _ in range(tasks):
            context = self.context()
            advice = engine.on_task_start(context)
            engine.on_task_complete(context, self.result(context, advice))
            scores.append(self.score(context, advice))
        return sum(gained for gained, _ in scores) / sum(possible for _, possible in scores)
