"""LeRobot's dataset interface, over any format or profile.

`python -m robofeed.compat.lerobot` runs `lerobot-train` on a profile.
"""

from robofeed.errors import require

require("torch", extra="torch")

from robofeed.compat.lerobot.dataset import LeRobotDataset  # noqa: E402

__all__ = ["LeRobotDataset"]
