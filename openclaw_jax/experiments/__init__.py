"""Many runs at once: sweeps, tuning, comparisons and files of jobs."""
