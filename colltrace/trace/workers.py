"""Running folds on all cores.

Forked workers start at once, but forking is unsafe when the caller has threads, as the dashboard
and notebooks do. Those get new interpreters, which take half a second to start. multiprocessing's
own ways to start one do not serve, since they run the caller's main module again.
"""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import IO, Any

from colltrace.errors import ColltraceError
from colltrace.format.records import Process
from colltrace.trace import cores
from colltrace.trace.folding import Fold, T, chunked, fold_sources, merge_all, tracked
from colltrace.trace.sources import Source

_MAX_WORKERS = 16
_CHUNKS_PER_WORKER = 2  # more would even out the work, and cost more merging
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # folds make many that last, and few cycles
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_inherited: list[Callable[[], Any]] = []  # in a forked child
_forked_processes: dict[int, Process] = {}  # by id, which a forked child sees unchanged


def worker_count() -> int:
    """How many workers a fold gets."""
    return min(cores.usable_cores(), _MAX_WORKERS)


def fold_on_cores(fold: Fold[T], sources: Sequence[Source]) -> T:
    """Run a fold in one worker for each core, and merge their answers here."""
    chunks = chunked(sources, worker_count() * _CHUNKS_PER_WORKER)
    count = min(worker_count(), len(chunks))
    if can_fork():
        return _fold_in_forks(fold, chunks, count)
    return _fold_in_interpreters(fold, chunks, count)


def can_fork() -> bool:
    """Whether this process may have forked children, and no other thread can hold a lock."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return False
    return threading.active_count() == 1


def _fold_in_forks(fold: Fold[T], chunks: list[Sequence[Source]], count: int) -> T:
    """Fold the chunks in `count` forked children."""
    context = multiprocessing.get_context("fork")
    processes = [source.process for chunk in chunks for source in chunk]
    _forked_processes.update({id(process): process for process in processes})
    try:
        with ProcessPoolExecutor(count, context, _inherit, (fold, chunks)) as pool:
            return merge_all(fold, tracked(pool.map(_fold_inherited, range(len(chunks))), chunks))
    finally:
        _forked_processes.clear()


def _inherit(fold: Fold[T], chunks: list[Sequence[Source]]) -> None:
    """In a forked child: note its work, which it has from its parent's memory without a copy."""
    gc.freeze()  # a collection would write to every page that it shares with the parent
    _inherited.extend(partial(fold_sources, fold, chunk) for chunk in chunks)
    ForkingPickler.register(Process, _reduce_process)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _reduce_process(process: Process) -> Any:
    """In a forked child: send only the id of a record that the parent has. A copy takes 5 kB."""
    if id(process) in _forked_processes:
        return _forked_process, (id(process),)
    return process.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _forked_process(key: int) -> Process:
    """The parent's own record for an id that a child has sent."""
    return _forked_processes[key]


def _exit_with_parent() -> None:
    """In a forked child: end when the parent does. A pool's workers would wait for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _fold_inherited(number: int) -> Any:
    """In a forked child: the answer for one chunk."""
    return _inherited[number]()


def _fold_in_interpreters(fold: Fold[T], chunks: list[Sequence[Source]], count: int) -> T:
    """Fold the chunks in `count` new interpreters, which take them in turn."""
    with ExitStack() as stack:
        workers = [stack.enter_context(_started_worker()) for _ in range(count)]
        for number, worker in enumerate(workers):
            with suppress(BrokenPipeError):  # that it has died shows when its answer is due
                _send((fold, chunks[number::count]), worker.stdin)
        answers = (_receive(workers[number % count]) for number in range(len(chunks)))
        return merge_all(fold, tracked(answers, chunks))


def serve() -> None:
    """A worker's life: take a fold and chunks of ranks, and send an answer for each chunk."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    try:
        fold, chunks = pickle.load(sys.stdin.buffer)
        for chunk in chunks:
            _send((fold_sources(fold, chunk), None, ""), answers)
    except Exception as error:
        _send((None, error, traceback.format_exc()), answers)


@contextmanager
def _started_worker() -> Iterator[Any]:
    """A worker process, which is ended on leaving."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    environment.pop("COLLTRACE_DIR", None)
    worker = subprocess.Popen(
        [sys.executable, "-I", "-c", _PROGRAM, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
    )
    with suppress(BrokenPipeError), worker:
        try:
            yield worker
        finally:
            worker.kill()


def _send(value: object, pipe: IO[bytes]) -> None:
    """Write one whole value to the other process."""
    pipe.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _receive(worker: Any) -> Any:
    """A worker's next answer. Raises what the fold raised there."""
    try:
        answer, error, details = pickle.load(worker.stdout)
    except (EOFError, pickle.UnpicklingError):
        raise ColltraceError(
            f"a process that read the ranks ended with status {worker.wait()}; "
            "it may have run out of memory"
        ) from None
    if error is not None:
        raise error from RuntimeError(f"in a worker:\n{details}")
    return answer
