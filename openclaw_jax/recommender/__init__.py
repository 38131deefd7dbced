"""A recommender that asks questions before it offers items. See docs/recommender.md."""

from typing import TYPE_CHECKING

from openclaw_jax.core.lazy import exports

if TYPE_CHECKING:
    from openclaw_jax.recommender.agent import Recommender as Recommender
    from openclaw_jax.recommender.conversation import Conversation as Conversation
    from openclaw_jax.recommender.evaluation import evaluate as evaluate
    from openclaw_jax.recommender.preparation import prepare as prepare
else:
    __all__, __getattr__, __dir__ = exports(
        __name__,
        {
            "agent": ["Recommender"],
            "conversation": ["Conversation"],
            "evaluation": ["evaluate"],
            "preparation": ["prepare"],
        },
    )
