"""Sparing each update the page faults of its large temporaries."""

import numpy as np

# Just under the largest block that glibc will serve from its heap.
_BLOCK_BYTES = 31 * 2**20


def encourage_reuse() -> None:
    """Allocate and free a large block, without touching it.

    glibc hands freed memory back to the system, unless it is less than twice the largest block freed so far.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
