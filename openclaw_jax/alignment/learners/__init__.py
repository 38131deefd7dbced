"""The two learners, and what the engine asks of one."""
