"""The game: its rules, maps, fog, scripted players and environments."""
