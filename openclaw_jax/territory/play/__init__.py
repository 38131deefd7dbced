"""Playing with trained players: matches, ratings, pictures, the terminal and generals-bots."""
