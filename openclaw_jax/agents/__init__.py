"""The agent protocol, and one file per agent."""
