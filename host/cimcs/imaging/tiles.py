"""Anneal an image of any size, a tile at a time.

A tile contains the coefficients of every subband in one rectangle of pixels, for the real or the
imaginary part. All tiles of all shifts have the same couplings, so one upload is enough.
"""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs.annealing.annealer import Annealer, AnnealSettings, SupportSelection
from cimcs.annealing.counters import AnnealCounters
from cimcs.imaging.couplings import SubbandCouplings
from cimcs.linalg.arrays import Indices, Vector
from cimcs_protocol.interfaces import SupervisedMachine
from cimcs_protocol.words import derive_seed

# A larger tile costs more to upload, and its added couplings are too weak to change the image.
TILE_PULSES = 2048


class _TilePartition:
    """The entries of each tile that are annealed together: all, unless the machine is too small."""

    def __init__(self, source: SubbandCouplings, tiles: Indices) -> None:
        self._source = source
        self.tiles = tiles
        self.size = int(tiles.shape[1])

    def compute_couplings(self, columns: Indices, rows: Indices | None) -> NDArray[np.float32]:
        first_tile: Indices = self.tiles[0]
        return self._source.compute_couplings(
            first_tile[columns], first_tile if rows is None else first_tile[rows]
        )


class TileAnnealer:
    """Selects supports tile by tile, and reuses the uploaded couplings where it can."""

    def __init__(self, machine: SupervisedMachine, settings: AnnealSettings) -> None:
        self._machine = machine
        self.settings = settings
        self.description = machine.describe()
        capacity = self.description.controller.pulses
        self._pulse_count = min(capacity, TILE_PULSES, settings.working_set or capacity)
        self._source: SubbandCouplings | None = None
        self._partitions: list[_TilePartition] = []
        self._annealer: Annealer | None = None
        self.counters = AnnealCounters()

    def choose_support(
        self, source: SubbandCouplings, x: Vector, fields: Vector, eta: float
    ) -> SupportSelection:
        """Anneal each tile that has an entry violating `eta`, with the other tiles fixed.

        `x` and `fields` have shape (source.size,), in the units of `eta`.
        """
        support = x != 0
        violation_mask = support != (np.abs(fields) > eta)
        flips = saturations = 0
        for partition in self._iterate_partitions(source):
            for tile in partition.tiles[violation_mask[partition.tiles].any(axis=1)]:
                selection = self._anneal_tile(
                    partition, x[tile].astype(float), fields[tile].astype(float), eta
                )
                support[tile] = selection.support
                flips += selection.flips
                saturations += selection.saturations
        return SupportSelection(support, flips, saturations)

    def _iterate_partitions(self, source: SubbandCouplings) -> Iterator[_TilePartition]:
        """Yield each partition, and discard the annealer whenever its couplings are stale."""
        if source is not self._source:
            tiles = build_tile_indices(source, self._pulse_count)
            chunks = np.array_split(tiles, math.ceil(tiles.shape[1] / self._pulse_count), axis=1)
            self._source = source
            self._annealer = None
            self._partitions = [_TilePartition(source, chunk) for chunk in chunks]
        for partition in self._partitions:
            if len(self._partitions) > 1:
                self._annealer = None
            yield partition

    def _anneal_tile(
        self, partition: _TilePartition, x: Vector, fields: Vector, eta: float
    ) -> SupportSelection:
        if self._annealer is None:
            seed = derive_seed(self.settings.seed, self.counters.uploads)
            settings = replace(self.settings, seed=seed)
            self._annealer = Annealer(self._machine, partition, settings, self.description)
        counters_before = self._annealer.counters
        selection = self._annealer.choose_support(x, fields, eta)
        self.counters += self._annealer.counters - counters_before
        return selection


def build_tile_indices(source: SubbandCouplings, pulse_count: int) -> Indices:
    """Return entry indices, of shape (tiles, entries per tile). Tiles wrap around the edges."""
    basis = source.basis
    component_count, rows, columns = source.shape
    cell_size = 1 << basis.levels  # Tiles have equal couplings only if whole cells apart.
    cell_count = max(1, pulse_count // cell_size**2)
    height = min(rows, cell_size * 2 ** int(math.log2(cell_count) / 2))
    width = min(columns, cell_size * (cell_count // (height // cell_size)))
    tile_rows = (np.arange(0, rows, height)[:, None] + np.arange(height)) % rows
    tile_columns = (np.arange(0, columns, width)[:, None] + np.arange(width)) % columns
    entry_indices = np.arange(source.size).reshape(source.shape)
    blocks = []
    for level, band_rows, band_columns in basis.subbands:
        row_indices, column_indices = (
            pixels[:, :: 1 << level] >> level for pixels in (tile_rows, tile_columns)
        )
        block = entry_indices[:, band_rows, band_columns][
            :, row_indices[:, None, :, None], column_indices[:, None, :]
        ]
        blocks.append(block.reshape(component_count * len(row_indices) * len(column_indices), -1))
    return np.concatenate(blocks, axis=1)
