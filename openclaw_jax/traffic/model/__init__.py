"""The freeway model, its two environments, and its calibration."""
