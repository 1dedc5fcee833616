"""Agents that fork, each reporting what its child saw."""

import multiprocessing
import os
import signal
import socket
import stat
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from resilience import UsageError, agent, workflow

FORK = multiprocessing.get_context("fork")


def inheritance() -> dict:
    """Return what this process has of its parent's: handlers, and open files and sockets."""

    ports, files = [], []
    for descriptor in range(3, 256):
        try:
            status = os.fstat(descriptor)
        except OSError:
            continue
        files.append(status.st_ino)
        if stat.S_ISSOCK(status.st_mode):
            with socket.socket(fileno=os.dup(descriptor)) as copy:
                for end in (copy.getsockname, copy.getpeername):
                    try:
                        ports += [end()[1]] if copy.family != socket.AF_UNIX else []
                    except OSError:
                        continue
    handlers = [signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)]
    return {
        "ports": ports,
        "files": files,
        "handlers": [str(getattr(one, "__module__", one)) for one in handlers],
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "wakeup": signal.set_wakeup_fd(-1),
    }


@agent
def inner() -> None: ...


@agent(timeout=30, attempts=1)
def fork_every_way() -> dict:
    with ProcessPoolExecutor(1, FORK) as executor:
        seen = executor.submit(inheritance).result()
    with FORK.Pool(1) as pool:
        pool.apply_async(time.sleep, [120])
        time.sleep(0.05)
    if (sleeper := os.fork()) == 0:
        time.sleep(120)
    os.kill(sleeper, signal.SIGTERM)
    if (caller := os.fork()) == 0:
        try:
            inner()
        except UsageError:
            sys.exit(7)
    program = subprocess.Popen(["sleep", "120"], preexec_fn=os.getpid)
    program.terminate()
    ends = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in (sleeper, caller)]
    return {**seen, "ends": [*ends, program.wait()]}


@workflow
def forks() -> dict:
    return fork_every_way()
