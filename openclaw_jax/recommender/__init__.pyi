from .belief.agent import BeliefRecommender as BeliefRecommender
from .chat.conversation import Conversation as Conversation
from .data.preparation import prepare as prepare
from .data.ratings import Ratings as Ratings
from .evaluation import evaluate as evaluate
from .published.agent import Recommender as Recommender
