"""Start `robofeed` by forking a process that has imported Prefect, which takes seconds.

The command still gets a process, a session, an environment and a working folder of its own, and
ends as Python does. Run as a script, this file is the process that is forked.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib import import_module

PRELOADED = (
    *("av", "h5py", "httpx", "numpy", "pyarrow.compute", "pyarrow.parquet", "rich.progress"),
    *("prefect.main", "prefect.artifacts", "prefect.flow_engine", "prefect.task_engine"),
    *("prefect.events.worker", "prefect.runner"),
)
_LARGEST_REQUEST = 2**17


class Forked:
    """The parts of `subprocess.Popen` that the tests use."""

    def __init__(self, replies):
        self._replies = replies
        self.pid = int(replies.recv(64))
        self.returncode = None

    def wait(self, timeout):
        if self.returncode is None:
            if not select.select([self._replies], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("robofeed", timeout)
            with self._replies:
                self.returncode = int(self._replies.recv(64))
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def terminate(self):
        self._signal(signal.SIGTERM)

    def kill(self):
        self._signal(signal.SIGKILL)

    def _signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _channel():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


@contextmanager
def fork_server(folder):
    """Give a function that starts `robofeed`, given its arguments and the files for its output."""

    def fork(arguments, cwd, env, stdout, stderr):
        replies, far_end = _channel()
        with far_end:
            request = json.dumps([arguments, str(cwd), env]).encode()
            socket.send_fds(ours, [request], [far_end.fileno(), stdout.fileno(), stderr.fileno()])
        return Forked(replies)

    ours, theirs = _channel()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            cwd=folder,
            env={**os.environ, "PREFECT_HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    with process, ours:
        yield fork


def _preload():
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    from prefect.client.schemas import actions, filters, objects, responses
    from pydantic import BaseModel

    for module in (actions, filters, objects, responses):  # Prefect builds these on first use.
        for value in list(vars(module).values()):
            if isinstance(value, type) and BaseModel in value.__mro__[1:]:
                value.model_rebuild(raise_errors=False)
    gc.freeze()
    gc.enable()


def _serve(requests):
    """Return only in a command's process. Its parent waits for it, and reports its status."""
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, _LARGEST_REQUEST, 3)
        if not request:
            with suppress(ChildProcessError):
                while True:
                    os.wait()
            os._exit(0)
        if os.fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)
    requests.close()
    replies, stdout, stderr = descriptors
    if pid := os.fork():
        try:
            os.write(replies, b"%d" % pid)
            os.write(replies, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for descriptor in descriptors:
        os.close(descriptor)
    return json.loads(request)


def _run(arguments, cwd, env):
    from prefect.context import refresh_global_settings_context

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    refresh_global_settings_context()
    sys.argv = ["robofeed", *arguments]
    from robofeed.cli import main

    return main()


if __name__ == "__main__":
    _preload()
    sys.exit(_run(*_serve(socket.socket(fileno=int(sys.argv[1])))))
