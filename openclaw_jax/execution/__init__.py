"""The pure training loop, and the ways to run it: compiled, or stepping from Python."""
