from .engine import AlignmentEngine as AlignmentEngine
from .simulation import simulate as simulate
