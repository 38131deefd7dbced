"""`train` and `Run`: planning batches of runs, driving them, and evaluating them."""
