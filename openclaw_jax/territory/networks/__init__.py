"""Actors and critics for the game. Their weights do not depend on the size of the board."""
