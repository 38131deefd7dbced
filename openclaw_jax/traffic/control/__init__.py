"""Controllers of speed limits, and their comparison on the same days."""
