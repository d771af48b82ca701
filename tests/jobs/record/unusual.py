"""One rank does unusual but legal things between its calls, and prints what it finds.

unusual.py FRAMEWORK FOLDER FILE_SYSTEM ACT...

Its files go into FOLDER. Nothing that it prints or writes may depend on whether it is recorded.
"""

import contextlib
import os
import pickle
import random
import resource
import select
import signal
import sys
import threading
import time
import traceback
from sys import exit as early_exit
from traceback import print_exc as early_print_exc

framework, folder, file_system, *acts = sys.argv[1:]
os.chdir(folder)
MOST_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
TWO_TICKS_S = 0.5  # of the recorder's thread, whose work the job cannot wait for

if framework == "torch":
    import torch
    import torch.distributed as dist

    if journal := sys.modules.get("colltrace.record.journal"):
        # It returns the string. A lambda would keep this script's globals from being finalized.
        journal.file_system = file_system.format
    tensor = torch.ones(1)

    def start():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

    def call():
        dist.all_reduce(tensor)

    stop = dist.destroy_process_group
else:
    from mpi4py import MPI

    def start():
        """MPI cannot be started again."""

    def call():
        MPI.COMM_WORLD.Barrier()

    stop = start


def flood():
    """Make enough calls to finish a small segment."""
    for _ in range(2500):
        call()


def open_files(prefix, numbers=()):
    """Open some files, and more under the given numbers."""
    fds = [os.open(f"{prefix}{n}", os.O_RDWR | os.O_CREAT) for n in range(12)]
    for number in set(numbers) - set(fds):
        os.dup2(fds[0], number)
        fds.append(number)
    for fd in fds[:12]:
        os.write(fd, b"the job's own\n" * 100)
    return fds


def descriptors():
    return [fd for fd in map(int, os.listdir("/proc/self/fd")) if fd > 2]


def go_on_with(fds):
    """Give the recorder every reason to write, and then close the job's files."""
    start()
    call()
    time.sleep(TWO_TICKS_S)
    signal.signal(signal.SIGWINCH, lambda *_: None)
    signal.raise_signal(signal.SIGWINCH)
    flood()
    for fd in fds:
        os.close(fd)


def closes_the_usual_range():
    stop()
    os.closerange(3, 1024)
    go_on_with(open_files("usual"))


def closes_everything():
    stop()
    os.closerange(3, MOST_FILES)
    signal.signal(signal.SIGWINCH, lambda *_: None)
    signal.raise_signal(signal.SIGWINCH)
    go_on_with(open_files("everything"))


def reuses_every_number():
    stop()
    numbers = descriptors()
    for fd in numbers:
        with contextlib.suppress(OSError):
            os.close(fd)
    go_on_with(open_files("reused", numbers))


def terminates_a_forked_helper():
    if (pid := os.fork()) == 0:
        numbers = descriptors()
        os.closerange(3, MOST_FILES)
        open_files("helper", numbers)
        signal.raise_signal(signal.SIGTERM)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def joins_every_thread():
    threading.Thread(target=call).start()
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join(5)
    print([thread.name for thread in threading.enumerate()])


def waits_for_any_child():
    ended = []
    signal.signal(signal.SIGCHLD, lambda *_: ended.append("a child"))
    flood()
    pid = os.posix_spawnp("sleep", ["sleep", "1.5"], os.environ)
    print(os.wait()[0] == pid)
    try:
        print(os.waitpid(-1, os.WNOHANG))
    except ChildProcessError:
        print("no other child", ended)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def pickles_functions():
    functions = os._exit, os.closerange, sys.exit, traceback.print_exc, early_exit, early_print_exc
    for function in functions:
        print(function.__name__, pickle.loads(pickle.dumps(function)) is function)

    class Holder:
        leave = sys.exit

    try:
        Holder().leave(7)
    except SystemExit as error:
        print(error.code)


def times_out_by_alarm():
    chance, raised, lost = random.Random(0), [], 0

    def on_alarm(*_):
        raised.append(chance.choice([TimeoutError, ValueError, TypeError]))
        raise raised[-1]("the step took too long")

    signal.signal(signal.SIGALRM, on_alarm)
    for _ in range(150):
        raised.clear()
        with contextlib.suppress(TimeoutError, ValueError, TypeError):
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0001, 0.002))
            while not raised:
                call()
            lost += 1
    print("exceptions lost:", lost)


def calls_near_the_recursion_limit():
    def descend(levels):
        return descend(levels - 1) if levels else call()

    depth = len(traceback.extract_stack())
    for room in (40, 24, 16):
        descend(sys.getrecursionlimit() - depth - room)
    print(sys.getrecursionlimit())


def is_woken_by_its_sigterm_handler():
    """Its handler is older than the recording, if this is the first act."""
    reading, _ = os.pipe()
    main = threading.get_ident()
    timer = threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGTERM))
    timer.start()
    try:
        os.read(reading, 1)
    except InterruptedError:
        print("woken")
    timer.join()


def returns():
    stop()


def exits_with_a_status():
    stop()
    sys.exit(3)


def exits_at_once():
    os._exit(4)


def raises():
    stop()
    raise KeyError("batch")


def execs():
    os.execvp("sh", ["sh", "-c", "ls /proc/$$/fd | grep -c '....'; exit 5"])


def is_terminated():
    signal.raise_signal(signal.SIGTERM)
    select.select([], [], [])


def interrupt(*_):
    raise InterruptedError


class Finalized:
    def __del__(self):
        print("finalized")


last_to_go = Finalized()
if acts[0] == "is_woken_by_its_sigterm_handler":
    signal.signal(signal.SIGTERM, interrupt)
start()
for act in acts:
    print(act)
    call()
    globals()[act]()
