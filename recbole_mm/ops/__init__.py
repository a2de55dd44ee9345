"""Fast tensor operations. This package knows torch only, and holds every choice that depends on the device."""

from recbole_mm.ops.dense import Linear, dropout, keep_freed_memory, linear, normalize
from recbole_mm.ops.graph import Graph, take
from recbole_mm.ops.losses import bpr_loss, dot
from recbole_mm.ops.propagation import bipartite, light_gcn, neighbour_graph, row_differences, sample_edges
from recbole_mm.ops.search import nearest_neighbours, top_k

__all__ = [
    "Graph",
    "Linear",
    "bipartite",
    "bpr_loss",
    "dot",
    "dropout",
    "keep_freed_memory",
    "light_gcn",
    "linear",
    "nearest_neighbours",
    "neighbour_graph",
    "normalize",
    "row_differences",
    "sample_edges",
    "take",
    "top_k",
]
