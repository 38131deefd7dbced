"""Reading traffic counts from agencies' files."""
