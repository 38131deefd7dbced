"""Actors and critics for the game, and the features that they read."""
