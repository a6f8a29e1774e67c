"""The demo: generated reaching episodes, and a small policy that learns them."""

from collections.abc import Mapping
from typing import Any

COMMAND = ("{python}", "-m", "robofeed.demo")
RESULT = "result.json"


def describe_result(result: Mapping[str, Any]) -> str:
    if not result["held_out_samples"]:
        return (
            f"Training loss: {result['training_loss']:.3f}. No episode is held out: set "
            "`val_fraction` in the profile for a fair figure."
        )
    return (
        f"Loss on held-out episodes: {result['held_out_loss']:.3f}, "
        f"against {result['mean_loss']:.3f} for predicting the mean."
    )
