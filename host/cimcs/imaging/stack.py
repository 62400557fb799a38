"""Reconstruct the slices of a stack in parallel, with one slice in memory for each thread.

A slice's result depends only on its data, its series' calibration and the seed.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import groupby
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from cimcs.annealing.annealer import AnnealSettings
from cimcs.imaging.coil_model import CoilModel, add_given_maps, calibrate_series
from cimcs.imaging.measurements import Measurements
from cimcs.imaging.scan import ComplexArray
from cimcs.imaging.settings import ImageSettings
from cimcs.imaging.size_limits import limit_thread_count
from cimcs.imaging.solver import SliceReport, needs_search, solve_slice
from cimcs.imaging.tiles import TILE_PULSES, TileAnnealer
from cimcs.machines import open_machine
from cimcs.utils.progress import track_progress
from cimcs_protocol.interfaces import SupervisedMachine


class _SeriesCalibration:
    """The coil model of the slices at `indices`, computed by the first thread that needs it."""

    def __init__(self, data: Measurements, indices: Sequence[int]) -> None:
        self._calibrate = partial(calibrate_series, data, indices)
        self._lock = Lock()
        self._model: CoilModel | None = None

    def get_model(self) -> CoilModel:
        with self._lock:
            self._model = self._model or self._calibrate()
            return self._model


@cache
def _find_blas_libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


def solve_stack(
    data: Measurements,
    settings: ImageSettings,
    anneal_settings: AnnealSettings,
    shared_machine: SupervisedMachine | None,
) -> tuple[ComplexArray, list[SliceReport]]:
    """Return images of shape (slices, rows, columns), and a report for each slice.

    Slices use `shared_machine` one at a time, in order. Without one, each has its own emulator.
    """
    indices = [
        index
        for index in range(len(data.masks))
        if data.get_kspace(index).any() and (not data.has_maps or data.get_map_sets(index).any())
    ]
    has_search = any(needs_search(data.masks[index], settings) for index in indices)
    reports = [SliceReport()] * len(data.masks)

    @contextmanager
    def open_annealer(previous: Future[None] | None) -> Iterator[TileAnnealer]:
        if shared_machine is None:
            with open_machine(pulses=TILE_PULSES) as machine:
                yield TileAnnealer(machine, anneal_settings)
        else:
            if previous is not None:
                previous.result()
            yield TileAnnealer(shared_machine, anneal_settings)

    def solve_index(
        index: int, calibration: _SeriesCalibration, previous: Future[None] | None
    ) -> None:
        mask = data.masks[index]
        coils = calibration.get_model()
        if data.has_maps:
            # Compression only saves time in a search, and the direct solution is exact without it.
            coils = coils if needs_search(mask, settings) else CoilModel()
            coils = add_given_maps(coils, data.get_map_sets(index))
        images[index], reports[index] = solve_slice(
            data.get_kspace(index),
            mask,
            coils,
            settings,
            anneal_settings.seed,
            partial(open_annealer, previous),
        )

    def iterate_tasks() -> Iterator[tuple[int, _SeriesCalibration]]:
        for _, group in groupby(indices, lambda index: index // data.axes.series_length):
            series = list(group)
            calibration = _SeriesCalibration(data, series)
            yield from ((index, calibration) for index in series)

    # Slices take over the threads that BLAS may use: its rounding depends on its thread count.
    blas = _find_blas_libraries()
    thread_count = min((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1):
        shape = (len(data.masks), data.axes.coil_count, *data.axes.slice_shape)
        thread_count = limit_thread_count(shape, has_search, min(thread_count, len(indices)))
        images = np.zeros(data.masks.shape, np.complex128)
        if thread_count == 1:
            for _, task in zip(track_progress(indices, "Slices"), iterate_tasks(), strict=True):
                solve_index(*task, None)
            return images, reports
        pool = ThreadPoolExecutor(thread_count)
        try:
            futures, previous = [], None
            for index, calibration in iterate_tasks():
                futures.append(pool.submit(solve_index, index, calibration, previous))
                if needs_search(data.masks[index], settings):
                    previous = futures[-1]
            for future in track_progress(futures, "Slices"):
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)
    return images, reports
