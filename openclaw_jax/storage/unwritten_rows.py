"""Arrays that fill from the front, such as a replay, without the zeros at their end."""

import numpy as np


def written_rows(x: np.ndarray) -> int:
    """The number of rows in an array, up to the last one that is not all zeros."""
    rows = np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8)
    block = max(1, 2**20 // max(rows.shape[1], 1))
    for end in range(len(rows), 0, -block):
        start = max(0, end - block)
        if rows[start:end].any():
            return start + int(np.flatnonzero(rows[start:end].any(1))[-1]) + 1
    return 0


def padded(rows: np.ndarray, length: int) -> np.ndarray:
    """A copy with zero rows added, up to `length`."""
    whole = np.zeros((length, *rows.shape[1:]), rows.dtype)
    whole[: len(rows)] = rows
    return whole
