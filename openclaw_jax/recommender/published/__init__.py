"""The published protocol and method: Recommend-v0 and its agent."""
