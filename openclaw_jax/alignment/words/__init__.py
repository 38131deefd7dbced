"""Understanding the plain corrections that a person types."""
