"""Labelled problems (a dimod model, a dict of biases, a networkx graph) as matrices."""

import sys
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from cimcs.io.graphs.options import Kind as Kind
from cimcs_protocol.errors import InputError

Variables = tuple[Hashable, ...]


class ProblemInput(NamedTuple):
    """The arguments of `build_ising_model`, with what a matrix cannot hold."""

    weights: Any
    fields: Any
    kind: Kind
    offset: float = 0.0  # added to every energy
    variables: Variables | None = None  # the label of each spin


def convert_problem(weights: Any, fields: Any, kind: Kind | None) -> ProblemInput:
    """Convert a labelled problem to matrices, and resolve `kind`. A matrix passes through.

    Integer labels are put in ascending order, and other labels keep the order of `weights`.
    """
    if _is_instance(weights, "dimod", "BinaryQuadraticModel"):
        return _convert_dimod_model(weights, fields, kind)
    if _is_instance(weights, "networkx", "Graph"):
        return _convert_graph(weights, fields, kind or "ising")
    if isinstance(weights, Mapping) and not scipy.sparse.issparse(weights):  # DOK is a dict.
        return _convert_dict(weights, fields, kind)
    if type(weights).__module__.partition(".")[0] == "dimod":
        raise InputError(
            f"weights is a dimod {type(weights).__name__}: convert it to a BinaryQuadraticModel, "
            "as dimod.cqm_to_bqm does for a constrained model"
        )
    if isinstance(fields, Mapping):
        raise InputError("fields is a dict, so weights must be a dict or a networkx graph")
    return ProblemInput(weights, fields, kind or "ising")


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    """Test the type without importing its optional module: a caller that has one has done so."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def _convert_dimod_model(model: Any, fields: Any, kind: Kind | None) -> ProblemInput:
    is_qubo = model.vartype.name == "BINARY"
    if fields is not None:
        raise InputError("a dimod model holds its own linear biases: omit fields")
    if kind is not None and (kind == "qubo") != is_qubo:
        raise InputError(f"kind={kind!r} contradicts the vartype {model.vartype.name}: omit kind")
    variables = order_variables(model.variables)
    linear, (rows, columns, biases), offset = model.to_numpy_vectors(variables)
    linear = linear.astype(np.float64)
    weights = _build_triangle(rows, columns, biases, len(variables))
    if is_qubo:
        weights += scipy.sparse.diags_array(linear, shape=weights.shape)
        return ProblemInput(weights, None, "qubo", float(offset), variables)
    fields = linear if linear.any() else None
    return ProblemInput(weights, fields, kind or "ising", float(offset), variables)


def _convert_graph(graph: Any, fields: Any, kind: Kind) -> ProblemInput:
    if graph.is_directed():
        raise InputError("weights is a directed graph: pass graph.to_undirected()")
    for node in _check_labelled_fields(fields):
        if node not in graph:
            raise InputError(f"fields has the key {node!r}, which is not a node of the graph")
    return _convert_terms(graph.nodes, graph.edges(data="weight", default=1), fields, kind)


def _convert_dict(biases: Mapping[Any, Any], fields: Any, kind: Kind | None) -> ProblemInput:
    for key in biases:
        if not isinstance(key, tuple) or len(key) != 2:
            raise InputError(f"weights must map pairs (u, v) to numbers, but has the key {key!r}")
    if kind is None:
        has_diagonal = any(u == v for u, v in biases)
        if fields is None and not has_diagonal:
            raise InputError(
                "weights is a dict with no key (u, u), so it may hold a QUBO or Ising couplings: "
                "pass kind='qubo' or kind='ising'"
            )
        kind = "qubo" if fields is None else "ising"
    labels = [label for pair in biases for label in pair] + list(_check_labelled_fields(fields))
    return _convert_terms(labels, ((*pair, bias) for pair, bias in biases.items()), fields, kind)


def _check_labelled_fields(fields: Any) -> Mapping[Hashable, Any]:
    if fields is not None and not isinstance(fields, Mapping):
        raise InputError("weights has labels, so fields must be a dict from label to number")
    return fields or {}


def _convert_terms(
    labels: Iterable[Hashable], terms: Iterable[tuple[Any, Any, Any]], fields: Any, kind: Kind
) -> ProblemInput:
    """Each of `terms` is (u, v, bias). Those of one pair add up, in either order, as in dimod."""
    variables = order_variables(labels)
    indices = {variable: index for index, variable in enumerate(variables)}
    rows, columns, biases = [], [], []
    for u, v, bias in terms:
        if not isinstance(bias, Real):
            raise InputError(f"the weight of {(u, v)!r} must be a real number, not {bias!r}")
        rows.append(indices[u])
        columns.append(indices[v])
        biases.append(bias)
    if fields is not None:
        fields = [fields.get(variable, 0.0) for variable in variables]
    weights = _build_triangle(rows, columns, biases, len(variables))
    return ProblemInput(weights, fields, kind, 0.0, variables)


def order_variables(labels: Iterable[Any]) -> Variables:
    """Return the distinct `labels` in the order of the spins."""
    unique_labels = tuple(dict.fromkeys(labels))
    if not unique_labels:
        raise InputError("weights has no variables")
    if all(isinstance(label, Integral) for label in unique_labels):
        return tuple(sorted(unique_labels))
    return unique_labels


def _build_triangle(rows: Any, columns: Any, biases: Any, size: int) -> Any:
    ends: NDArray[np.int64] = np.sort(np.array([rows, columns], np.int64), axis=0)
    return scipy.sparse.csr_array((np.array(biases, np.float64), tuple(ends)), shape=(size, size))
