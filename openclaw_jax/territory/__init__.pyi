from .matches import match as match
from .matches import replay as replay
from .player import Player as Player
