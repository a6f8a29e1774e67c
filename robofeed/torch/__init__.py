"""The loader and datasets for a PyTorch trainer. They load neither Prefect nor TensorFlow."""

from robofeed.errors import require

require("torch", extra="torch")

from robofeed.torch.batches import collate  # noqa: E402
from robofeed.torch.buffer import BufferDataset  # noqa: E402
from robofeed.torch.loader import Loader  # noqa: E402
from robofeed.torch.mixture import MixtureDataset  # noqa: E402

__all__ = ["BufferDataset", "Loader", "MixtureDataset", "collate"]
