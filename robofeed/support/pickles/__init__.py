"""A restricted pickle loader, which accepts only tensors, arrays and plain values.

Python's unpickler is not used, even with its names restricted: it allocates whatever a length
or a memo index asks for, and hands unchecked state to NumPy. This package interprets the
instructions itself, and builds each array with its own code. Nothing that a pickle names is
imported or called, so torch is not needed, and a tensor comes back as a NumPy array.
"""

from io import BytesIO
from pathlib import Path
from typing import Any

from robofeed.errors import DataError, explain_os_error
from robofeed.support.pickles.builders import Builder, find_name
from robofeed.support.pickles.instructions import check_plain, interpret
from robofeed.support.pickles.limits import MAX_BYTES, MAX_DEPTH, BadPickle, Budget, expect

__all__ = ["MAX_BYTES", "MAX_DEPTH", "BadPickle", "load_file", "loads"]


def loads(data: bytes, *, containers: bool = False) -> Any:
    """Load a pickle of protocol 2 or later. Raises `BadPickle`, and nothing else.

    With `containers`, arrays may hold dicts and lists, as those of `np.save` do.
    """
    if len(data) > MAX_BYTES:
        raise BadPickle(f"the pickle has {len(data):,} bytes, and the limit is {MAX_BYTES:,}")
    if not data.startswith(b"\x80"):
        raise BadPickle("it is not a pickle of protocol 2 or later")
    budget, stream = Budget(len(data)), BytesIO(data)
    try:
        value = interpret(stream, budget, find_name, Builder(budget, containers).call)
        check_plain(value, budget)
    except BadPickle:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise BadPickle(f"the pickle is cut short or damaged ({str(error)[:100]})") from None
    expect(stream.tell() == len(data), "bytes follow its end")
    return value


def load_file(path: str | Path) -> Any:
    """Load a file that holds one pickle."""
    try:
        if (size := Path(path).stat().st_size) > MAX_BYTES:
            raise BadPickle(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        return loads(Path(path).read_bytes())
    except OSError as error:
        raise explain_os_error(error, path) from error
    except BadPickle as error:
        raise DataError(
            f"{path}: this file does not load: {error}.",
            fix="Write it again with `pickle.dump`, holding only tensors, arrays and plain values.",
        ) from None
