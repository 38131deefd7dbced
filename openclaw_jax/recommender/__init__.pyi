from .belief.agent import BeliefRecommender as BeliefRecommender
from .chat.conversation import Conversation as Conversation
from .chat.server import serve as serve
from .data.options import Ratings as Ratings
from .data.preparation import prepare as prepare
from .evaluation import evaluate as evaluate
from .published.agent import Recommender as Recommender
