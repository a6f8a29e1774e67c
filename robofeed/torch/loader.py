"""`Loader`: the batches of `robofeed.Loader` as tensors, on a device."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from robofeed.errors import UsageError
from robofeed.feed import loader
from robofeed.feed.batch import map_arrays
from robofeed.feed.scaling import Normalize
from robofeed.feed.transform import Transform
from robofeed.profile import ProfileSource
from robofeed.torch.batches import TensorTransform, tensors


class Loader(loader.Loader):
    """`robofeed.Loader` with tensors, which the transform is given too.

    Args:
        device: Where the tensors arrive. For a CUDA device, a thread pins the next batch and
            copies it on a stream of its own while the trainer works on this one.
    """

    _seeded = TensorTransform

    def __init__(
        self,
        profile: ProfileSource,
        batch_size: int,
        n_workers: int | None = None,
        seed: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        start: int | Mapping[str, Any] = 0,
        *,
        held_out: bool = False,
        normalize: Normalize = None,
        transform: Transform | None = None,
        allow_changed: bool = False,
        device: torch.device | str | int | None = None,
    ) -> None:
        self._device = _usable("cpu" if device is None else device)
        self._upload = _Upload(self._device) if self._device.type == "cuda" else None
        self._ahead: tuple[int, Future[Any]] | None = None
        self._thread = ThreadPoolExecutor(1, "robofeed-upload")
        super().__init__(
            profile,
            batch_size,
            n_workers,
            seed,
            rank,
            world_size,
            start,
            held_out=held_out,
            normalize=normalize,
            transform=transform,
            allow_changed=allow_changed,
        )

    def close(self) -> None:
        self._forget_ahead()
        super().close()

    def _batch(self, number: int) -> Any:
        if self._upload is None:
            batch = tensors(super()._batch(number))
            return map_arrays(batch, lambda tensor: tensor.to(self._device), Tensor)
        if not self._n_workers:  # A transform seeds the global generators, so it stays here.
            return self._upload.finish(*self._start(number))
        if self._ahead is None or self._ahead[0] != number:
            self._forget_ahead()
            self._ahead = number, self._thread.submit(self._start, number)
        try:
            started = self._ahead[1].result()
        except Exception:
            self._ahead = None
            raise
        following = number + 1
        last = following == self._batches
        self._ahead = None if last else (following, self._thread.submit(self._start, following))
        return self._upload.finish(*started)

    def _start(self, number: int) -> tuple[Any, torch.cuda.Event]:
        assert self._upload
        return self._upload.start(tensors(super()._batch(number)))

    def _forget_ahead(self) -> None:
        if self._ahead:
            self._ahead[1].exception()  # Waits. The batch is made again if it is asked for.
        self._ahead = None


class _Upload:
    """Copies batches to a CUDA device on a stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def start(self, batch: Any) -> tuple[Any, torch.cuda.Event]:
        """Begin the copy. Pinning copies too, so the batch's own memory is free on return."""

        def send(tensor: Tensor) -> Tensor:
            return tensor.pin_memory().to(self._device, non_blocking=True)

        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            return map_arrays(batch, send, Tensor), self._stream.record_event()

    def finish(self, batch: Any, copied: torch.cuda.Event) -> Any:
        """Make the trainer's stream wait for the copy, and keep the memory until it is done."""
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        map_arrays(batch, lambda tensor: tensor.record_stream(stream), Tensor)
        return batch


def _usable(name: torch.device | str | int) -> torch.device:
    """Resolve `cuda` to the current device, which another thread would not know."""
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, RuntimeError) as error:
        raise UsageError(
            f"torch cannot use the device '{name}': {str(error).splitlines()[0].rstrip('.')}.",
            fix="Give a `device` that this machine has, or leave it out.",
        ) from None
