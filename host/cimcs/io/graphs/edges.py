"""Edge lines as a sparse matrix. What neither the format nor an option settles is an error."""

from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from cimcs.io.graphs.layouts import Layout
from cimcs.io.graphs.options import Kind, ProblemFile, ReadOptions, Repeats
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import MAX_PULSES


class EdgeList:
    """The lines of `layout`, checked against its header. Vertices are stored from 0."""

    def __init__(self, layout: Layout, options: ReadOptions) -> None:
        self._layout = layout
        self._options = options
        body = layout.body
        if layout.header and not 1 <= (layout.vertex_count or 0) <= MAX_PULSES:
            raise body.make_error(layout.header, f"must declare 1 to {MAX_PULSES} vertices")
        numbers = body.parse_numbers(options.decimal)
        if layout.header and layout.edge_count != len(numbers):
            raise body.make_error(
                layout.header,
                f"declares {layout.edge_count} edges, but {len(numbers)} lines follow",
            )
        if not layout.header and not len(numbers):
            raise InputError(f"{body.path} has no edges")
        self._is_weighted = numbers.shape[1] == 3
        self._values = numbers[:, 2].copy() if self._is_weighted else np.ones(len(numbers))
        ends = numbers[:, :2]
        self._reject_lines(
            ((ends % 1 != 0) | (ends < 0) | (ends >= MAX_PULSES)).any(axis=1),
            f"must start with two vertices: whole numbers from 0 to {MAX_PULSES - 1}",
        )
        if layout.vertex_count:
            self._reject_lines(
                ends.max(axis=1) > layout.vertex_count,
                f"has a vertex above the {layout.vertex_count} that the header declares",
            )
        self._rows = np.minimum(*ends.T).astype(np.int32)
        self._columns = np.maximum(*ends.T).astype(np.int32)

    def check_repeats(self) -> None:
        """Raise `InputError` if a pair has several lines, and the options do not allow that."""
        self._select_lines(self._options.repeats or self._layout.repeats)

    def build_problem(self) -> ProblemFile:
        """Return the upper triangle, with each coupling's whole coefficient."""
        layout = self._layout
        kind = resolve_kind(layout.body.path, layout.kind, self._options.kind)
        first_vertex = self._find_first_vertex()
        size = layout.vertex_count or int(self._columns.max()) + 1 - first_vertex
        vertex_range = f"{first_vertex} to {first_vertex + size - 1}"
        self._reject_lines(
            (self._rows < first_vertex) | (self._columns >= first_vertex + size),
            f"has a vertex outside {vertex_range}. --first-vertex sets the lowest number",
        )
        is_loop = self._rows == self._columns
        if kind == "ising" and not layout.has_diagonal_fields:
            self._reject_lines(
                is_loop & (self._values != 0),
                "joins a vertex to itself: pass --kind qubo, --kind maxcut to ignore such lines, "
                "or --format coo --kind ising if they are fields",
            )
        repeats = self._options.repeats or layout.repeats
        values = self._values * self._select_lines(repeats)
        notes = [f"{size} vertices, numbered {vertex_range}", f"{values.size} lines"]
        if not self._is_weighted:
            notes.append("unit weights")
        if kind == "qubo" and self._is_symmetric_qubo():
            values[~is_loop] *= 2
            notes.append("each sets Q[i,j] and Q[j,i]")
        if layout.is_maximisation:
            values = -values
            notes.append("a maximisation, so the energy is minus the objective")
        rows = self._rows - first_vertex
        fields = None
        if kind == "ising" and values[is_loop].any():
            fields = np.bincount(rows[is_loop], values[is_loop], size)
            values[is_loop] = 0
        weights = scipy.sparse.csr_array(
            (values, (rows, self._columns - first_vertex)), shape=(size, size)
        )
        weights.eliminate_zeros()
        return ProblemFile(weights, fields, kind, f"{layout.name}, {', '.join(notes)}")

    def _find_first_vertex(self) -> int:
        for stated in (self._options.first_vertex, self._layout.first_vertex):
            if stated is not None:
                return stated
        is_used = np.zeros(self._columns.max() + 1, np.bool_)
        is_used[self._rows] = is_used[self._columns] = True
        if is_used[0] or is_used[1:].all():
            return 0 if is_used[0] else 1
        raise InputError(
            f"{self._layout.body.path} has no edge at vertex 0 or at vertex "
            f"{is_used[1:].argmin() + 1}, so it may count from 0 or from 1: pass --first-vertex"
        )

    def _is_symmetric_qubo(self) -> bool:
        entries = self._options.qubo_entries or self._layout.qubo_entries
        if entries is None:
            raise InputError(
                f"{self._layout.body.path} does not say what a QUBO's line `i j w` means: pass "
                "--qubo-entries coefficient for w x_i x_j, or --qubo-entries symmetric if it sets "
                "both Q[i,j] and Q[j,i]"
            )
        return entries == "symmetric"

    def _select_lines(self, repeats: Repeats | None) -> NDArray[np.bool_]:
        """Return the mask of the lines that count."""
        is_selected = np.ones(self._values.size, np.bool_)
        if repeats == "sum":
            return is_selected
        pairs = self._rows.astype(np.int64) * MAX_PULSES + self._columns
        order = np.argsort(pairs, kind="stable")
        pairs.sort(kind="stable")
        positions = np.flatnonzero(pairs[1:] == pairs[:-1])
        earlier, later = order[positions], order[positions + 1]
        is_selected[later] = False
        if repeats is None:
            self._reject_lines(
                ~is_selected,
                "repeats an edge: pass --repeats merge to count it once, as in a file that lists "
                "both directions, or --repeats sum to add the weights",
            )
        differs = np.zeros_like(is_selected)
        differs[later] = self._values[later] != self._values[earlier]
        self._reject_lines(differs, "repeats an edge with another weight, so it cannot be merged")
        return is_selected

    def _reject_lines(self, is_invalid: NDArray[np.bool_], reason: str) -> None:
        if is_invalid.any():
            body = self._layout.body
            raise body.make_error(body.get_line(int(is_invalid.argmax())), reason)


def resolve_kind(path: Path, file_kind: Kind | None, requested_kind: Kind | None) -> Kind:
    """Return the kind that the file or the user states, by default "ising"."""
    if file_kind and requested_kind and (file_kind == "qubo") != (requested_kind == "qubo"):
        raise InputError(
            f"{path} holds a problem of kind {file_kind}: omit --kind {requested_kind}"
        )
    return requested_kind or file_kind or "ising"
