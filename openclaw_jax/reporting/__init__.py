"""Analysis and pictures of runs."""
