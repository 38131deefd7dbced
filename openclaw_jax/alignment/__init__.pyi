from .engine import AlignmentEngine as AlignmentEngine
from .simulation.scoring import simulate as simulate
