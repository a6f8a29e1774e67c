import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Before any dependency starts: no telemetry, no cloud probes, and no one's real configuration.
for name in [name for name in os.environ if name.startswith(("PREFECT_", "ROBOFEED_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    NO_GCE_CHECK="true",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    TF_CPP_MIN_LOG_LEVEL="3",
)
# Every core has a pytest worker already, and idle threads of NumPy and torch would spin on them.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

pytest_plugins = [f"tests.support.{name}" for name in ("extras", "flows", "s3", "slow")]

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the imported libraries out of every garbage collection, which would walk them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    if not (SHARED_DATA / "expected.json").exists():
        pytest.skip("the public datasets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def expected(shared_data):
    return json.loads((shared_data / "expected.json").read_text())


@pytest.fixture(scope="session")
def tfds():
    """TensorFlow Datasets, kept from looking anything up in Google Cloud Storage."""
    module = pytest.importorskip("tensorflow_datasets", reason="needs the `tf` extra")
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    return module
