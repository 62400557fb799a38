"""Split a kernel's work among as many threads as NumPy's BLAS is allowed to use."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any


def run_in_threads(job: Callable[[int, int], None], max_chunk_count: int) -> None:
    """Call `job(chunk_index, chunk_count)` for each chunk in parallel. It must release the GIL.

    Chunk 0 runs on the calling thread. `OMP_NUM_THREADS` and threadpoolctl limit `chunk_count`.
    """
    chunk_count = max_chunk_count
    if chunk_count > 1:
        thread_limits = (library["num_threads"] for library in _get_blas_controller().info())
        chunk_count = min(chunk_count, min(thread_limits, default=os.cpu_count() or 1))
    if chunk_count <= 1:
        return job(0, 1)
    with ThreadPoolExecutor(chunk_count - 1) as pool:
        futures = [pool.submit(job, index, chunk_count) for index in range(1, chunk_count)]
        job(0, chunk_count)
        for future in futures:
            future.result()


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
