"""A process that imports torch once, and forks ranks that then run as `python SCRIPT` would.

It reads a request a line on standard input, and answers with the rank's pid. A rank's exit code
goes to the file that the request names.
"""

import gc
import json
import os
import select
import sys
from pathlib import Path


def preload():
    from colltrace.record.hook import install

    install()
    import pyarrow.parquet  # noqa: F401
    import torch._dynamo
    import torch.distributed.fsdp
    import torch.distributed.pipelining  # noqa: F401

    import colltrace.format.seal  # noqa: F401

    gc.freeze()  # or each rank's last collection would walk, and so copy, all of torch


def serve():
    """Returns only in a rank, with its request."""
    ranks = {}
    while True:
        reap(ranks)
        if not select.select([0], [], [], 0.01 if ranks else None)[0]:
            continue
        line = sys.stdin.readline()
        if not line:
            for pid in ranks:
                os.killpg(pid, 9)
            os._exit(0)
        request = json.loads(line)
        ready, set_up = os.pipe()
        if (pid := os.fork()) == 0:
            os.setsid()
            os.close(ready)
            os.close(set_up)
            return request
        os.close(set_up)
        os.read(ready, 1)
        os.close(ready)
        ranks[pid] = Path(request["status"])
        print(pid, flush=True)


def reap(ranks):
    for pid in list(ranks):
        done, status = os.waitpid(pid, os.WNOHANG)
        if done:
            ranks.pop(pid).write_text(f"{os.waitstatus_to_exitcode(status)}\n")


def become(request):
    """Returns the script's code and namespace."""
    import signal

    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for fd, target in ((0, os.open(os.devnull, os.O_RDONLY)), (1, log), (2, log)):
        os.dup2(target, fd)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(request["env"])
    if "COLLTRACE_NCCL_PLUGIN" in os.environ:  # which the hook reads as Python starts
        from colltrace.record.nccl.python import install

        install()
    os.chdir(request["cwd"])
    sys.argv = request["argv"]
    script = Path(sys.argv[0])
    sys.path[0] = str(script.parent)
    main = type(sys)("__main__")
    main.__file__ = str(script)
    sys.modules["__server__"], sys.modules["__main__"] = sys.modules["__main__"], main
    return compile(script.read_text(), script, "exec"), vars(main)


if __name__ == "__main__":
    from colltrace.record.packages import add_library

    add_library(os.path.dirname(__file__))
    preload()
    exec(*become(serve()))
