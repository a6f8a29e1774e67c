import pytest

from tests.support import s3


@pytest.fixture
def server(s3_server):
    return s3_server


@pytest.fixture
def bucket(server):
    return s3.Bucket(server)
