"""What both protocols share: the moves of a conversation, and the simulated user."""
