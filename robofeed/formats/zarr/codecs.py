"""Set `numcodecs` up, once a process, for the reader and the writer."""

from functools import cache


@cache
def prepare_codecs() -> None:
    """Make known the `imagecodecs_…` compressors, such as UMI's JPEG XL."""
    from imagecodecs.numcodecs import register_codecs
    from numcodecs import blosc

    register_codecs(verbose=False)
    # Blosc would make a named semaphore, which outlives a worker and is reported as leaked. It
    # guards only Blosc's own threads, which Zarr does not use, and without it Blosc starts none.
    blosc._MUTEX_IS_INIT = True
