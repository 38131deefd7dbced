"""Environments from other libraries, and ours for them. Each library is imported on use."""
