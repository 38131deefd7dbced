"""A game of conquest under fog of war. docs/territory.md gives the rules."""

from typing import TYPE_CHECKING

from openclaw_jax.core.lazy import exports

if TYPE_CHECKING:
    from openclaw_jax.territory.matches import match as match
    from openclaw_jax.territory.matches import replay as replay
    from openclaw_jax.territory.player import Player as Player
else:
    __all__, __getattr__, __dir__ = exports(
        __name__, {"matches": ["match", "replay"], "player": ["Player"]}
    )
