"""Each fast operation against a plain dense twin, in values and gradients."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_mm import ops
from recbole_mm.ops.memory import reusable_zeros

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
seeds, sizes = st.integers(0, 10_000), st.integers(1, 12)


def assert_twins(fast, plain, *inputs, tolerance=1e-9):
    inputs = [x.detach().requires_grad_() for x in inputs]
    ours, theirs = fast(*inputs), plain(*inputs)
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    upstream = torch.randn_like(theirs)
    gradients = (torch.autograd.grad(output, inputs, upstream, materialize_grads=True) for output in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)


def dense(graph):
    return graph.weights.new_zeros(graph.shape).index_put((graph.rows, graph.cols), graph.weights, accumulate=True)


class Case:
    """A random graph that has empty rows and columns, with its dense twin."""

    def __init__(self, seed, n, m, device):
        torch.manual_seed(seed)
        self.device, self.mask = device, (torch.rand(n, m) < 0.3).to(device)
        self.edges = self.mask.nonzero(as_tuple=True)
        self.weights = self.random(len(self.edges[0])).abs() + 0.1

    def random(self, *shape):
        return torch.randn(shape, dtype=torch.float64, device=self.device)

    def sparse(self, weights):
        order = torch.randperm(len(weights), device=self.device)
        return ops.Graph.from_edges(*(side[order] for side in self.edges), self.mask.shape, weights[order])

    def dense(self, weights):
        return weights.new_zeros(self.mask.shape).index_put(self.edges, weights)


@with_fixtures
@given(seeds, sizes, sizes)
def test_products(device, seed, n, m):
    case = Case(seed, n, m, device)
    rows = torch.randint(n, (n // 2 + 1,), device=device)
    x, y = case.random(m, 3), case.random(n, 3)
    assert_twins(lambda w, x: case.sparse(w) @ x, lambda w, x: case.dense(w) @ x, case.weights, x)
    assert_twins(lambda w, y: case.sparse(w).T @ y, lambda w, y: case.dense(w).T @ y, case.weights, y)
    assert_twins(lambda w, x: case.sparse(w).times(x, rows), lambda w, x: case.dense(w)[rows] @ x, case.weights, x)


@with_fixtures
@given(seeds, sizes, sizes)
def test_edge_dots_and_softmax(device, seed, n, m):
    case = Case(seed, n, m, device)
    graph = case.sparse(case.weights)
    left, right = case.random(n, 3), case.random(m, 3)
    assert_twins(lambda a, b: dense(graph.edge_dots(a, b)), lambda a, b: a @ b.T * case.mask, left, right)

    def softmax(w):
        return case.dense(w).masked_fill(~case.mask, -1e9).softmax(1) * case.mask

    for scale in (1, 1000):
        assert_twins(lambda w: dense(case.sparse(w).softmax()), softmax, scale * case.weights)


@with_fixtures
@given(seeds, sizes, sizes, st.integers(0, 3))
def test_light_gcn_on_a_normalised_bipartite_graph(device, seed, n, m, layers):
    case = Case(seed, n, m, device)
    rows = torch.randint(n + m, (3,), device=device)

    def plain(w, x):
        adjacency = F.pad(case.dense(w), (n, 0, 0, m))
        adjacency = adjacency + adjacency.T
        scale = adjacency.sum(1).clamp_min(1e-6).rsqrt()
        adjacency = scale[:, None] * adjacency * scale
        return torch.stack([adjacency.matrix_power(k) @ x for k in range(layers + 1)]).mean(0)[rows]

    def fast(w, x):
        return ops.light_gcn(ops.bipartite(case.sparse(w)).normalized(), x, layers, rows)

    assert_twins(fast, plain, case.weights, case.random(n + m, 4))


def test_graphs_add_and_scale(device):
    first, second = Case(0, 6, 7, device), Case(1, 6, 7, device)
    assert_twins(
        lambda a, b: dense(0.3 * first.sparse(a) + second.sparse(b)),
        lambda a, b: 0.3 * first.dense(a) + second.dense(b),
        first.weights,
        second.weights,
    )


@pytest.mark.parametrize("width", [5, 256])
def test_row_differences(device, width):
    first, second = torch.randint(9, (2, 20), device=device)
    scale, table = torch.rand(20, device=device).round().double(), torch.randn(9, width, device=device).double()
    assert_twins(
        lambda x: ops.row_differences(x, first, second, scale), lambda x: scale[:, None] * (x[first] - x[second]), table
    )


@pytest.mark.parametrize("shape", [(3, 4, 5), (700, 130, 70)])
def test_linear(device, shape):
    n, d, m = shape
    x, weight, bias = (torch.randn(size, device=device) for size in ((n, d), (m, d), (m,)))
    assert_twins(ops.linear, F.linear, x, weight, bias, tolerance=2e-4)
    assert_twins(lambda x, w: ops.linear(x, ops.as_weight(w)), F.linear, x, weight, tolerance=2e-4)
    assert_twins(lambda x, w: ops.linear(x.T, w.T), lambda x, w: x.T @ w, x.T, weight.T, tolerance=2e-4)


def test_normalize_and_bpr(device):
    x, y = torch.randn(2, 7, 5, dtype=torch.float64, device=device)
    assert_twins(ops.normalize, F.normalize, x)
    assert_twins(ops.bpr_loss, lambda u, d: -(u * d).sum(1).sigmoid().log().mean(), x, y)
    assert not ops.normalize(torch.zeros(2, 3, device=device)).any()


def test_dropout_drops_its_share_and_keeps_the_mean(device):
    x = torch.ones(1001, 101, device=device, requires_grad=True)
    dropped = ops.dropout(x, 0.3)
    dropped.sum().backward()
    for column in range(4):  # each draw serves four neighbouring entries
        assert (dropped.flatten()[column::4] == 0).float().mean().item() == pytest.approx(0.3, abs=0.015)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(x.grad, dropped.detach())
    assert torch.equal(ops.dropout(x, 0.3, training=False), x)


def test_edges_are_sampled_as_multinomial_does(device):
    odds = torch.tensor([1.0, 2, 3, 10], device=device)
    graph = ops.Graph.from_edges(torch.arange(4, device=device), torch.arange(4, device=device), (4, 4))
    ours = torch.stack([ops.sample_edges(graph, odds, 2).row_sums() for _ in range(1500)])
    theirs = F.one_hot(torch.multinomial(odds.expand(20_000, 4), 2)).sum(1).float()
    assert (ours.sum(1) == 2).all()
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), atol=0.04, rtol=0)


@with_fixtures
@given(seeds, st.integers(20, 3000), st.integers(1, 20), st.booleans())
def test_top_k(device, seed, n, k, tied):
    torch.manual_seed(seed)
    scores = torch.randn(5, n, device=device)
    scores = scores.round().masked_fill(scores < 0, -torch.inf) if tied else scores
    values, indices = ops.top_k(scores, k)
    assert torch.equal(values, scores.topk(k).values)
    assert torch.equal(values, scores.gather(1, indices))
    assert all(len(set(row)) == k for row in indices.tolist())


def test_top_k_does_not_hide_nan(device):
    scores = torch.randn(2, 2000, device=device)
    scores[1, 777] = torch.nan
    assert ops.top_k(scores, 5)[0][:, 0].isnan().tolist() == [False, True]


@pytest.mark.parametrize("n", [6, 150])
def test_nearest_neighbours(device, monkeypatch, n):
    monkeypatch.setattr(ops.search, "_BLOCK_ROWS", 48)
    vectors = torch.randn(n, 9, device=device)
    vectors[[0, 3]] = 0
    present, k = vectors.any(1), min(10, n - 2)
    cosines, neighbours = ops.nearest_neighbours(vectors, 10)
    unit = F.normalize(vectors)
    expected = (unit @ unit.T).masked_fill(~present, -2).topk(k)
    assert torch.equal(neighbours[present, :k], expected.indices[present])
    torch.testing.assert_close(cosines[present, :k], expected.values[present])
    assert not neighbours[~present].any()
    assert not neighbours[:, k:].any()


def test_equal_vectors_make_no_hub(device):
    groups = torch.cat([torch.zeros(1), torch.arange(60) % 2 + 1, torch.tensor([3, 3, 4])]).long().to(device)
    vectors = F.pad(torch.randn(4, 5, device=device), (0, 0, 1, 0))[groups]
    cosines, neighbours = ops.nearest_neighbours(vectors, 5, groups)
    unit = F.normalize(vectors[1:])
    torch.testing.assert_close(cosines[1:], (unit @ unit.T).topk(5).values)
    assert neighbours[1:, 0].tolist() == list(range(1, 64))
    assert all(len(set(row)) == 5 for row in neighbours[1:].tolist())
    assert neighbours[1:].flatten().bincount().max() <= 8


@pytest.mark.parametrize("trained", [False, True])
def test_rows_linear_equals_a_gather_and_a_product(device, trained):
    table = torch.randn(50, 5000, device=device, requires_grad=trained)
    weight, rows = torch.randn(24, 5000, device=device, requires_grad=True), torch.randint(50, (500,), device=device)
    upstream, inputs = torch.randn(500, 24, device=device), [weight, table][: 1 + trained]
    ours, plain = ops.rows_linear(table, rows, weight), table[rows] @ weight.T
    results = ([out, *torch.autograd.grad(out, inputs, upstream)] for out in (ours, plain))
    torch.testing.assert_close(*results, rtol=1e-4, atol=2e-3)


def test_reusable_zeros_share_memory_only_with_those_that_are_gone():
    like = torch.empty(7, 11)
    row = reusable_zeros(like).fill_(1)[0]
    address, other = row.data_ptr(), reusable_zeros(like)
    assert other.data_ptr() != address
    assert row.all()
    del row
    again = reusable_zeros(like)
    assert again.data_ptr() == address
    assert not again.any()


def test_a_hub_that_a_batch_repeats_is_not_expanded_for_each_repeat(monkeypatch):
    graph, x = ops.Graph.from_edges(torch.zeros(50).long(), torch.arange(50), (50, 50)), torch.randn(50, 3)
    monkeypatch.delattr(ops.Graph, "take_rows")
    torch.testing.assert_close(graph.times(x, torch.zeros(20).long()), x.sum(0).expand(20, 3))


@pytest.mark.parametrize("n_keys", [5, 20_000])
def test_softmax_loss_is_the_cross_entropy(n_keys):
    queries, keys = torch.randn(70, 6, requires_grad=True), torch.randn(n_keys, 6, requires_grad=True)
    partners = torch.randint(n_keys, (70,))
    losses = ops.softmax_loss(queries, keys, partners), F.cross_entropy(queries @ keys.T, partners)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, (queries, keys)) for loss in losses))


def test_a_halved_table_gives_nearly_the_same_product_and_gradient():
    table, weight = torch.randn(300, 200), torch.randn(9, 200, requires_grad=True)
    outputs = [ops.linear(x, weight, torch.ones(9)) for x in (table.bfloat16(), table)]
    gradients = [torch.autograd.grad(output.square().sum(), weight)[0] for output in outputs]
    for near, exact in (outputs, gradients):
        assert near.dtype == torch.float32
        assert (near - exact).norm() < 0.01 * exact.norm()
    assert ops.halved(table, torch.device("cpu")) is table
