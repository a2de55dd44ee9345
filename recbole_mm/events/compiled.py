"""Running plain loops at the speed of C, and on all cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from threadpoolctl import ThreadpoolController

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_BLAS_LOCK = threading.Lock()  # a second caller would take the lowered number of threads for the one to restore


def compiled(function: F) -> F:
    """Compile a function of arrays and numbers at its first call, and keep the result on disk. It releases the GIL.

    Sums may be taken in any order, which lets the compiler use vector instructions.
    """
    kernel = numba.njit(nogil=True, fastmath={"reassoc"})(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        kernel.enable_caching()
    return cast(F, kernel)


def in_blocks(work: Callable[[slice], T], size: int, step: int) -> list[T]:
    """Call `work` on `size` rows, `step` at a time, on as many threads as BLAS would use for one product."""
    blocks = [slice(start, min(start + step, size)) for start in range(0, size, step)]
    if len(blocks) <= 1:
        return [work(block) for block in blocks]
    blas = ThreadpoolController().select(user_api="blas")
    is_first_caller = _BLAS_LOCK.acquire(blocking=False)
    if not is_first_caller:  # the other cores are taken
        return [work(block) for block in blocks]
    try:
        # threadpoolctl does not see Apple's Accelerate.
        n_threads = max((library["num_threads"] for library in blas.info()), default=os.cpu_count() or 1)
        with blas.limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
            return list(pool.map(work, blocks))
    finally:
        _BLAS_LOCK.release()
