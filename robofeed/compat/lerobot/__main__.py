"""`lerobot-train`, with its own flags, on the data of `robofeed train`'s profile."""

import sys

from robofeed.compat.lerobot.training import train
from robofeed.errors import RobofeedError

if __name__ == "__main__":
    try:
        train(sys.argv[1:])
    except RobofeedError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
