"""The `openclaw-jax` command: one file per subcommand."""
