"""Trained policies away from training: fast prediction, quantisation and export."""
