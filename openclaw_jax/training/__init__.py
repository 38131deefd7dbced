"""The one training loop, its host driver, evaluation and checkpoints."""
