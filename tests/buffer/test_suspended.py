"""A consumer that is suspended, whichever lock it holds, does not hold up the others."""

import subprocess
import sys

import pytest

from robofeed.feed.buffer import numbers
from tests.buffer.support import draw, fill, make_profile, write_counting
from tests.buffer.test_rdt import rdt_profile
from tests.support.aloha import write_dataset

_SUSPENDED = """
import fcntl, os, signal, sys
held = [open(file, "ab") for file in sys.argv[1:]]
for file in held:
    fcntl.flock(file, fcntl.LOCK_EX)
print(flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.parametrize("layout", ["native", "rdt"])
def test_the_others_go_on(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(numbers, "_STUCK_SECONDS", 0.05)
    if layout == "rdt":
        write_dataset(tmp_path / "data/arm", [8], jpeg=False)
        profile = rdt_profile(tmp_path)
    else:
        write_counting(tmp_path / "data/a", [8] * 2)
        profile = make_profile(tmp_path)
    fill(profile)
    buffer = profile.buffer_folder
    locks = [buffer / "unclaimed", buffer / "serial", *buffer.glob("chunk_*/dirty_bit.lock")]
    with subprocess.Popen([sys.executable, "-c", _SUSPENDED, *locks], stdout=-1) as holder:
        try:
            holder.stdout.readline()
            drawn = draw(profile, profile.buffer.slots)
        finally:
            holder.kill()
    assert len({number for number, _ in drawn}) == profile.buffer.slots
