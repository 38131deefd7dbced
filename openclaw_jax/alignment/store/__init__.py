"""A profile on disk: its database, its log of tasks, its standing preferences and its model."""
