"""The rules of a conversation in plain, slow Python with sets: the oracle for the JAX version."""

import math
from fractions import Fraction

import numpy as np


class PlainConversation:
    def __init__(self, catalogue, world, user, targets, opening, questions):
        self.has = {v: set() for v in range(len(catalogue.items))}
        for item, attribute in catalogue.item_attributes.tolist():
            self.has[item].add(attribute)
        self.types, self.world, self.questions = catalogue.types.tolist(), world, questions
        self.user, self.targets = user, set(targets)
        self.accepted, self.refused, self.rejected = [opening], [], []
        self.candidates = {v for v in self.has if opening in self.has[v]}
        self.turn, self.rank = 0, 0

    def shortlists(self, ranking):
        e_item, e_attribute = (x.astype(float) for x in self.world[1:3])
        query = self.world.user_vectors[self.user] + e_attribute[self.accepted].sum(0)

        def item_score(v):
            against = self.has[v] & set(self.refused)
            return query @ e_item[v] - sum(
                1 / (1 + np.exp(-e_attribute[n] @ e_item[v])) for n in against
            )

        def attribute_score(p):
            if ranking == "plain":
                return query @ e_attribute[p]
            count, total = sum(p in self.has[v] for v in self.candidates), len(self.candidates)
            shares = sorted(n / total for n in (count, total - count) if n)
            return -sum(share * math.log(share) for share in shares)

        askable = set().union(*(self.has[v] for v in self.candidates)) - {
            *self.accepted,
            *self.refused,
        }
        return (
            sorted(askable, key=lambda p: (-attribute_score(p), p))[:10],
            sorted(self.candidates, key=lambda v: (-item_score(v), v))[:10],
        )

    def step(self, recommend, attributes, items):
        """The reward, and whether it is over, for shortlists in the agent's order."""
        self.turn += 1
        reward = self._show(items) if recommend or not attributes else self._ask(attributes)
        late = self.turn == 14 and not self.rank
        return reward - 0.6 * late, late or self.rank > 0

    def _show(self, items):
        if self.targets & set(items):
            self.rank = 1 + min(items.index(v) for v in self.targets & set(items))
            return 1.0
        self.rejected += items
        if len(self.candidates) > 10:
            self.candidates -= set(items)
        return -0.1

    def _ask(self, attributes):
        totals, best = {}, None
        for rank, attribute in enumerate(attributes, 1):
            kind = self.types[attribute]
            totals[kind] = totals.get(kind, 0) + Fraction(1, rank)
            if best is None or totals[kind] > totals[best]:
                best = kind
        asked = [p for p in attributes if self.types[p] == best][: self.questions]
        yes = [p for p in asked if any(p in self.has[v] for v in self.targets)]
        no = [p for p in asked if p not in yes]
        self.accepted += yes
        self.refused += no
        kept = {
            v
            for v in self.candidates
            if (not yes or self.has[v] & set(yes)) and not self.has[v] & set(no)
        }
        self.candidates = kept or self.candidates
        return 0.01 * len(yes) - 0.1 * len(no)
