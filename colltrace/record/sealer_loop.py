"""The sealer's own program: `sealer_loop.py FOLDER NAME INODE INODE`, run without site-packages.

For each line "FIRST STOP" on standard input it has those segments sealed, and answers with an empty
line. It ends when its rank does. The sealing is done in a child, so that its memory is given back.
"""

import os
import signal
import subprocess
import sys


def main(folder: str, name: str, *inodes: str) -> None:
    """Serve requests until the input ends, if input and output are the pipes with these inodes."""
    if [os.fstat(fd).st_ino for fd in (0, 1)] != list(map(int, inodes)):
        return  # the job has closed them meanwhile, and these are files of its own
    # The job's sockets and pipes must close when the job closes them.
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2:
            os.closerange(fd, fd + 1)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.nice(10)
    os.chdir(folder)  # the job's own folder may hold modules that shadow others
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for line in sys.stdin:
        command = [sys.executable, "-m", "colltrace.record.archive", folder, name, *line.split()]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
