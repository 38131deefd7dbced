"""Simulated users, as an environment and as a test of the learners."""
