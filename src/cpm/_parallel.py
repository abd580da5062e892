"""Run independent tasks on threads or on a Dask cluster, with progress."""

import os
import pickle
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before the controller looks for it
from threadpoolctl import ThreadpoolController

from cpm._checks import check_count

T = TypeVar("T")
_this_thread = threading.local()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Keep BLAS on one thread, so that it neither competes with our threads nor changes the order of sums."""
    return _blas().limit(limits=1)


def in_task() -> bool:
    """Whether a Dask worker runs this code, itself or through one of our threads."""
    try:
        sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        return getattr(_this_thread, "in_task", False)
    return True


def active_client() -> Any:
    """Return the Dask client to use, if any. A task has none: it would wait for the very threads that it occupies."""
    try:
        return None if in_task() else sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def _default_threads() -> int:
    if libraries := _blas().info():
        return max(library["num_threads"] for library in libraries)
    # Apple's Accelerate cannot be asked.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return (int(limit) if limit.isdecimal() else 0) or os.cpu_count() or 1


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Show a bar in terminals and notebooks once the work has taken two seconds."""
    with warnings.catch_warnings():
        # A notebook without widgets gets a text bar, which needs no apology.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm(items, desc=description, total=total, delay=2, leave=False, disable=None)


@dataclass(frozen=True)
class Workers:
    """Where tasks run. Callers cut their work into the same tasks for any number of workers, so results agree."""

    n_threads: int = 1
    client: Any = None

    @classmethod
    def available(cls, n_jobs: int | None) -> "Workers":
        """Take the active Dask client, if any, and `n_jobs` threads (None or -1: as many as BLAS may use)."""
        if n_jobs is None or n_jobs == -1:
            n_jobs = _default_threads()
        check_count("n_jobs", n_jobs, 1)
        return cls(n_jobs, active_client())

    def map(self, task: Callable[..., T], items: Sequence[Any], *shared: Any, description: str) -> Iterator[T]:
        """Yield `task(item, *shared)` in the order of `items`, holding only a few results at a time."""
        with ExitStack() as stack:
            stack.enter_context(single_threaded_blas())
            if self.client is not None:
                results = self._on_cluster(task, items, shared)
            elif self.n_threads == 1 or len(items) == 1:
                results = (task(item, *shared) for item in items)
            else:
                pool = stack.enter_context(ThreadPoolExecutor(self.n_threads, "cpm", _start_thread, (in_task(),)))
                results = _in_order((pool.submit(task, item, *shared) for item in items), self.n_threads + 1)
            yield from progress(results, description, len(items))

    def _on_cluster(self, task: Callable[..., T], items: Sequence[Any], shared: tuple[Any, ...]) -> Iterator[T]:
        from dask import delayed

        # A task's result, unlike scattered data, is rebuilt when its worker dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            common = self.client.submit(pickle.loads, pickle.dumps(shared), pure=False)
        # `delayed` computes the Dask arrays within an item first, wherever their chunks are.
        futures = (self.client.compute(delayed(_run_remotely)(task, item, common)) for item in items)
        return _in_order(futures, 2 * max(1, sum(self.client.nthreads().values())))


def _start_thread(within_task: bool) -> None:
    _this_thread.in_task = within_task
    single_threaded_blas()  # MKL and OpenMP keep a limit for each thread.


def _run_remotely(task: Callable[..., T], item: Any, shared: tuple[Any, ...]) -> T:
    with single_threaded_blas():
        return task(item, *shared)


def _in_order(futures: Iterable[Any], ahead: int) -> Iterator[Any]:
    pending: deque[Any] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
