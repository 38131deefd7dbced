from .agent import Recommender as Recommender
from .conversation import Conversation as Conversation
from .evaluation import evaluate as evaluate
from .preparation import prepare as prepare
