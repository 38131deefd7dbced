from .play.generals import GeneralsAgent as GeneralsAgent
from .play.generals import generals_match as generals_match
from .play.matches import match as match
from .play.matches import replay as replay
from .play.player import Player as Player
from .play.ratings import round_robin as round_robin
