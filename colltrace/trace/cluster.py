"""Running folds on Dask distributed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from colltrace.errors import ColltraceError
from colltrace.trace.folding import Fold, Runner, T, chunked, fold_sources, merge_all, tracked
from colltrace.trace.sources import Source

_CONNECT_TIMEOUT_S = 3
_WORKER_TIMEOUT_S = 30
_CHUNKS_PER_THREAD = 4


@contextmanager
def connect(address: str) -> Iterator[Runner]:
    """A runner on a Dask cluster, whose workers need colltrace and the trace at the same path."""
    try:
        from distributed import Client
    except ImportError:
        raise ColltraceError("--scheduler needs Dask: pip install distributed") from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ColltraceError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_S)
        except TimeoutError:
            raise ColltraceError(f"the Dask scheduler at {address} has no workers") from None
        yield lambda fold, sources: _fold(client, fold, sources)


def _fold(client: Any, fold: Fold[T], sources: Sequence[Source]) -> T:
    """Run a fold on the cluster's workers, a chunk of ranks in each task."""
    from distributed import KilledWorker

    chunks = chunked(sources, max(1, sum(client.nthreads().values())) * _CHUNKS_PER_THREAD)
    # Tasks only read, so Dask can run those of a lost worker again. Merging changes its
    # arguments, and so happens here, on copies.
    futures = [client.submit(_Task(fold, chunk), pure=False) for chunk in chunks]
    try:
        return merge_all(fold, tracked((future.result() for future in futures), chunks))
    except KilledWorker as error:
        raise ColltraceError(f"Dask's workers kept dying on one task: {error}") from None


class _Task:
    """A fold over some ranks, wrapped so that Dask does not search them for futures."""

    def __init__(self, fold: Fold[Any], sources: Sequence[Source]) -> None:
        self.fold, self.sources = fold, sources

    def __call__(self) -> Any:
        return fold_sources(self.fold, self.sources)
