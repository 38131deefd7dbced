"""Playing with trained players: matches, ratings, pictures and the terminal."""
