"""The worker pool, the retry of parts, and the telling of passing faults from lasting ones."""

import errno
import os
import subprocess
import sys
import time

import pytest

import robofeed
from robofeed.errors import DataError, PassingFault
from robofeed.support import sources
from robofeed.support.workers import map_batches, retry_part
from tests.support.aloha import write_dataset


def failing(errors):
    tries = []

    def work():
        tries.append(len(tries))
        if len(tries) <= len(errors):
            raise errors[len(tries) - 1]
        return "done"

    return work, tries


def test_a_part_is_tried_again_after_an_io_error():
    work, tries = failing([OSError(errno.EIO, "I/O error"), PassingFault("busy")])
    assert retry_part(work) == "done" and len(tries) == 3


@pytest.mark.parametrize("error", [DataError("corrupt"), OSError(errno.EACCES, "denied")])
def test_a_lasting_fault_is_not_tried_again(error):
    work, tries = failing([error])
    with pytest.raises(type(error)):
        retry_part(work)
    assert len(tries) == 1


def test_a_cut_file_that_is_still_growing_is_a_passing_fault(tmp_path, monkeypatch):
    write_dataset(tmp_path, [40])
    file = tmp_path / "episode_0.hdf5"
    whole = file.read_bytes()
    file.write_bytes(whole[:3000])
    monkeypatch.setattr(time, "sleep", lambda _: file.write_bytes(whole))  # While it is watched.
    monkeypatch.setattr(sources, "SETTLE_SECONDS", 600)
    with pytest.raises(PassingFault, match="may still be recording"):
        len(robofeed.open_dataset(tmp_path)[0])


def test_batches_run_in_other_processes():
    def work(number):
        time.sleep(0.05)
        return number * 2, os.getpid()

    results = dict(map_batches(work, range(8), 2))
    assert {index: doubled for index, (doubled, _) in results.items()} == {
        n: 2 * n for n in range(8)
    }
    assert os.getpid() not in {pid for _, pid in results.values()}


def test_a_killed_worker_is_a_passing_fault():
    with pytest.raises(PassingFault, match="worker process was killed"):
        list(map_batches(lambda _: os.kill(os.getpid(), 9), range(2), 2))


def test_a_script_without_a_main_guard_is_not_run_again_by_the_workers(tmp_path):
    write_dataset(tmp_path / "data", cameras=())
    script = tmp_path / "script.py"
    script.write_text(
        "import robofeed\nprint('started')\n"
        f"dataset = robofeed.open_dataset('{tmp_path}/data')\n"
        "print(robofeed.compute_stats(dataset, n_workers=2).steps)"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("started\n125\n", "")
