"""Importing from and exporting to openclaw-alignment 1.0.0."""
