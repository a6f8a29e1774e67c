import pytest

pytest.importorskip("rosbags", reason="needs the `bags` extra")
