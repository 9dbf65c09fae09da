"""Threads for one large fit. They follow the BLAS limit, which is 1 inside a study's workers."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_THREADS = 2e7  # weights computed
_BATCH = 8  # items per thread whose results may wait in memory


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], work: float
) -> Iterator[Result]:
    """`map`, in order, on all allowed cores if `work` is large."""
    threads = _allowed() if work > _WORTH_THREADS else 1
    if threads == 1:
        yield from map(function, items)
        return
    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), _BATCH * threads):
            yield from pool.map(function, items[start : start + _BATCH * threads])


def _allowed() -> int:
    return min((library["num_threads"] for library in _blas().info()), default=1)


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds. NumPy's is loaded by now."""
    return ThreadpoolController().select(user_api="blas")
