"""A profile on disk: its database, its log of tasks, and its model."""
