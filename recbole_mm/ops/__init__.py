"""Fast tensor operations. This package knows torch only, and holds every choice that depends on the device."""

from recbole_mm.ops.dense import Linear, as_weight, dropout, halved, linear, normalize, rows_linear
from recbole_mm.ops.division import dividing, is_divided, own_part, summed
from recbole_mm.ops.graph import Graph, take
from recbole_mm.ops.links import Links
from recbole_mm.ops.losses import (
    bpr_loss,
    dot,
    in_batch_loss,
    info_nce,
    l2_loss,
    mean_squares,
    pair_entropy,
    pair_norms,
    softmax_loss,
    weighted_mean,
)
from recbole_mm.ops.memory import keep_freed_memory, recomputed, release_freed_memory
from recbole_mm.ops.propagation import (
    bipartite,
    blend,
    hops,
    light_gcn,
    neighbour_graph,
    pruned,
    row_differences,
    sample_edges,
    scaled_rows,
    two_sided,
)
from recbole_mm.ops.search import nearest_neighbours, top_k
