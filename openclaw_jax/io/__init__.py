"""Reading and writing users' files and tables."""
