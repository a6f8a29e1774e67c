"""From NumPy arrays to tensors, and from samples to a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from robofeed.feed.batch import Item, map_arrays
from robofeed.feed.transform import SeededTransform, Transform, frame_size

_SMALL_BYTES = 1 << 20
"""Copying a tensor of this size costs less than handing it to another process by itself."""


class TensorTransform(SeededTransform):
    """Gives the transform tensors, and seeds torch's generator too."""

    def run(self, item: Item, seed: int) -> Any:
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        try:
            return self.transform(tensors(item))
        finally:
            torch.set_rng_state(state)


def tensors(arrays: Any) -> Any:
    """View each array of a sample or a batch as a tensor."""
    return map_arrays(arrays, torch.from_numpy)


def finisher(transform: Transform | None, seed: int) -> Transform:
    """Give the function that makes a dataset's item of a sample."""
    return tensors if transform is None else TensorTransform(transform, seed)


def collate(items: Sequence[Any]) -> Any:
    """Stack samples whose cameras differ in size or in role; and any, faster than torch does.

    Frames are padded with zeros at the bottom and the right, up to the batch's largest, and
    `image_sizes[role]` gives each sample's own height and width: 0 and 0 where it has no camera.
    """
    if not isinstance(items[0], dict):
        return default_collate(list(items))
    cameras = ("images", "image_masks")
    pictured = all(isinstance(items[0].get(key), dict) for key in cameras)
    keys = [key for key in items[0] if not (pictured and key in cameras)]
    batch = {key: _stack([item[key] for item in items]) for key in keys}
    if pictured:
        roles = dict.fromkeys(role for item in items for role in item["images"])
        stacked = {role: _stack_camera(items, role) for role in roles}
        for index, key in enumerate((*cameras, "image_sizes")):
            batch[key] = {role: parts[index] for role, parts in stacked.items()}
    if get_worker_info() is not None:
        _join_storage(batch)
    return batch


def _stack(values: list[Any]) -> Any:
    if isinstance(values[0], Tensor) and values[0].nbytes * len(values) < _SMALL_BYTES:
        return torch.stack(values)
    return default_collate(values)  # In a worker, it stacks straight into shared memory.


def _stack_camera(items: Sequence[Item], role: str) -> tuple[Tensor, Tensor, Tensor]:
    having = {i: item["images"][role] for i, item in enumerate(items) if role in item["images"]}
    no_mask = torch.zeros_like(items[min(having)]["image_masks"][role])
    masks = torch.stack([item["image_masks"].get(role, no_mask) for item in items])
    seen = masks.reshape(len(items), -1).any(dim=1).tolist()
    real = {index: stack for index, stack in having.items() if seen[index]}
    own = [frame_size(real[i].shape) if i in real else (0, 0) for i in range(len(items))]
    sizes = torch.tensor(own)
    if len(having) == len(items) and len({stack.shape for stack in having.values()}) == 1:
        return _stack(list(having.values())), masks, sizes
    stacks = list((real or having).values())
    largest = [max(extents) for extents in zip(*(stack.shape for stack in stacks), strict=True)]
    images = stacks[0].new_zeros((len(items), *largest))
    for index, stack in real.items():
        images[(index, *(slice(extent) for extent in stack.shape))] = stack
    return images, masks, sizes


def _join_storage(batch: Item) -> None:
    """Make the small tensors of each type views of one.

    A worker hands over each storage by itself, through a file and a socket, whatever its size.
    """
    places: dict[torch.dtype, list[tuple[Item, str]]] = {}
    for holder in (batch, *(value for value in batch.values() if isinstance(value, dict))):
        for key, value in holder.items():
            if isinstance(value, Tensor) and value.nbytes < _SMALL_BYTES:
                places.setdefault(value.dtype, []).append((holder, key))
    for alike in places.values():
        tensors = [holder[key] for holder, key in alike]
        joined = torch.cat([tensor.reshape(-1) for tensor in tensors])
        views = torch.split(joined, [tensor.numel() for tensor in tensors])
        for (holder, key), view in zip(alike, views, strict=True):
            holder[key] = view.view(holder[key].shape)
