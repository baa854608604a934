"""Keeping the management of memory from slowing a long job."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_BLOCK_BYTES = 2**16  # small enough to come from the heap
_BLOCKS = 512


@contextmanager
def collector_paused() -> Iterator[None]:
    """For code that builds many small lists and no cycles, where scanning them takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def heap_reserved() -> Iterator[None]:
    """For code that makes many arrays, in a process that returns freed memory to the system at once.

    Dask starts its workers so (with MALLOC_TRIM_THRESHOLD_), and every array then faults its pages in again,
    which doubles the time that counting takes.

    A freed stretch of the heap that lies below a block in use cannot be returned, so the arrays reuse it.
    """
    blocks = [bytes(_BLOCK_BYTES) for _ in range(_BLOCKS)]
    del blocks[:-1]
    yield
