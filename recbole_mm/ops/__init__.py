"""Fast tensor operations. This package knows torch only, and holds every choice that depends on the device."""

from recbole_mm.ops.dense import Linear, as_weight, dropout, linear, normalize, rows_linear
from recbole_mm.ops.graph import Graph, take
from recbole_mm.ops.losses import bpr_loss, dot, info_nce, l2_loss
from recbole_mm.ops.memory import keep_freed_memory, release_freed_memory
from recbole_mm.ops.propagation import bipartite, blend, hops, light_gcn, neighbour_graph, row_differences, sample_edges
from recbole_mm.ops.search import nearest_neighbours, top_k

__all__ = [
    "Graph",
    "Linear",
    "as_weight",
    "bipartite",
    "blend",
    "bpr_loss",
    "dot",
    "dropout",
    "hops",
    "info_nce",
    "keep_freed_memory",
    "l2_loss",
    "light_gcn",
    "linear",
    "nearest_neighbours",
    "neighbour_graph",
    "normalize",
    "release_freed_memory",
    "row_differences",
    "rows_linear",
    "sample_edges",
    "take",
    "top_k",
]
