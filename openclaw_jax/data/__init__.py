"""Logged transitions: checking them, and reading and writing their files."""
