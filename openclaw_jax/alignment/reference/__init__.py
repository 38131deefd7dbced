"""What is shared with openclaw-alignment 1.0.0: its files, and its analysis of git history."""
