"""The stored forms of runs: folders, tensor files, manifests and metrics."""
