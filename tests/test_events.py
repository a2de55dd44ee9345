"""The data structures of `events`, each against plain lists or dense matrices, on seeded random inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_mm.events import table as table_module
from recbole_mm.events import top_k as top_k_module
from recbole_mm.events.clock import Clock, popularity
from recbole_mm.events.cooccurrence import Cooccurrence
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged, offsets_of
from recbole_mm.events.table import Table
from recbole_mm.events.top_k import nearest, top_k

N_ITEMS, N_LISTS = 9, 5

seeds = st.integers(0, 10**6)
item_lists = st.lists(st.lists(st.integers(0, N_ITEMS - 1), max_size=8), min_size=N_LISTS, max_size=N_LISTS)


def ragged(lists):
    return Ragged(offsets_of(np.array([len(own) for own in lists])), [item for own in lists for item in own])


def plain(lists):
    return [lists[row].tolist() for row in range(lists.n_lists)]


def random_matrix(rng, shape, least=-3):
    """Sparse, and of small whole numbers, so that sums are exact and often equal."""
    return (rng.integers(least, 4, shape) * (rng.random(shape) < 0.4)).astype(np.float32)


def table(matrix):
    return Table.grouped(*matrix.nonzero(), len(matrix), values=matrix[matrix != 0])


def dense(sparse, n_columns):
    matrix = np.zeros((sparse.n_lists, n_columns), np.float32)
    np.add.at(matrix, (sparse.owners, sparse.items), sparse.values)
    return matrix


def best(scores, k):
    """Python's sort is stable, so the first of equal items wins."""
    return sorted((item for item, score in enumerate(scores) if score > -np.inf), key=lambda item: -scores[item])[:k]


@given(seeds, st.integers(1, 400), st.integers(1, 30), st.sampled_from([0, 0.3, 0.98]))
def test_top_k_sorts_with_ties_to_the_first_and_never_picks_the_forbidden(seed, n_items, k, forbidden):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-20, 20, (3, n_items)).astype(np.float32)
    scores[rng.random(scores.shape) < forbidden] = -np.inf
    for own, items, values in zip(scores, *top_k(scores, k), strict=True):
        expected = best(own, k)
        assert items.tolist() == expected + [-1] * (k - len(expected))
        assert values.tolist() == own[expected].tolist() + [-np.inf] * (k - len(expected))


def test_nearest_joins_its_blocks_in_order(monkeypatch):
    monkeypatch.setattr(top_k_module, "_ROWS_PER_BLOCK", 4)
    queries, items = np.random.default_rng(0).integers(-5, 5, (2, 15, 3)).astype(np.float32)
    assert nearest(queries, items, 4)[0].tolist() == [best(own, 4) for own in queries @ items.T]
    assert nearest(queries[:0], items, 4)[0].shape == (0, 4)


@given(item_lists, st.lists(st.integers(-1, N_LISTS - 1)), st.integers(1, 5))
def test_ragged_lists_are_cut_as_plain_ones(lists, rows, count):
    ours = ragged(lists)
    assert plain(ours.take(np.array(rows, int))) == [lists[row] if row >= 0 else [] for row in rows]
    assert plain(ours.latest(count)) == [own[-count:] for own in lists]
    assert plain(ours.where(ours.items % 2 == 0)) == [[item for item in own if item % 2 == 0] for own in lists]
    assert plain(ours.distinct()) == [sorted(set(own)) for own in lists]


@given(item_lists, item_lists)
def test_ragged_lists_are_combined_as_plain_ones(lists, others):
    ours, theirs, both = ragged(lists), ragged(others), list(zip(lists, others, strict=True))
    assert plain(ours.followed_by(theirs)) == [own + other for own, other in both]
    assert plain(ours.without(theirs)) == [[item for item in own if item not in other] for own, other in both]


@given(item_lists)
def test_an_items_position_is_found_in_its_own_list_only(lists):
    distinct, asked = ragged(lists).distinct(), range(-1, N_ITEMS + 1)
    entries = [(row, item) for row, own in enumerate(plain(distinct)) for item in own]
    expected = [[entries.index((row, i)) if (row, i) in entries else -1 for i in asked] for row in range(N_LISTS)]
    assert distinct.positions_of(np.tile(asked, (N_LISTS, 1))).tolist() == expected


@pytest.mark.parametrize(
    ("offsets", "items"),
    [
        ([0, 2], [0, 1]),
        ([1, 1, 2], [0, 1]),
        ([0, 3, 2], [0, 1]),
        ([0, 1, 3], [0, 1]),
        ([0, 1, 2], [0, 2]),
        ([0, 1, 2], [-1, 1]),
    ],
)
def test_lists_that_would_be_read_out_of_bounds_do_not_fit(offsets, items):
    assert Ragged([0, 1, 2], [0, 1]).fits(n_lists=2, n_items=2)
    assert not Ragged(offsets, items).fits(n_lists=2, n_items=2)


@given(seeds)
def test_a_tables_products_are_those_of_dense_matrices(seed):
    rng = np.random.default_rng(seed)
    left, right = random_matrix(rng, (6, 8)), random_matrix(rng, (8, 7))
    assert np.array_equal(dense(table(left).transposed(8), 6), left.T)
    assert np.array_equal(table(left).times(right), left @ right)

    table(left).add_product(table(right), sums := np.ones((6, 7), np.float32))
    assert np.array_equal(sums, 1 + left @ right)
    table(left).add_product(table(right[:5]), sums := np.zeros((6, 7), np.float32))
    assert np.array_equal(sums, left[:, :5] @ right[:5])  # an item that the table has no row for adds nothing

    columns = np.array([rng.permutation(8)[:4] - 1 for _ in left], np.int32)
    expected = np.take_along_axis(left @ right, columns, 1) * (columns >= 0)
    assert np.array_equal(table(left).product_at(table(right), columns, 7), expected)


@given(seeds, st.integers(1, 15))
def test_the_strongest_of_a_product_are_each_rows_largest_off_the_diagonal(seed, k):
    rng = np.random.default_rng(seed)
    left, right = random_matrix(rng, (12, 5), least=0), random_matrix(rng, (5, 12), least=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_module, "_ROWS_PER_BLOCK", 5)
        found = table(left).strongest_of_product(table(right), k)
    product = left @ right * (1 - np.eye(12))
    assert plain(found) == [best(np.where(row > 0, row, -np.inf), k) for row in product]
    assert np.array_equal(found.values, product[found.owners, found.items])


@given(item_lists)
def test_pairs_are_each_users_distinct_items_with_the_latest_first(lists):
    events = ragged(lists)
    pairs, listed = Histories.of(events.owners, events.items, N_LISTS).pairs(), []
    for user, own in enumerate(lists):
        listed += [(user, place, item) for place, item in enumerate(dict.fromkeys(reversed(own)))]
    assert list(zip(pairs.lists.owners, pairs.places, pairs.lists.items, strict=True)) == listed
    for pair, (user, _, item) in enumerate(listed):
        positions = np.flatnonzero((events.owners == user) & (events.items == item))
        assert (pairs.first_events[pair], pairs.last_events[pair]) == (positions[0], positions[-1])
        assert (pairs.sums()[pair], pairs.sums(np.arange(len(events.items)))[pair]) == (len(positions), positions.sum())


@given(seeds, st.integers(0, 30))
def test_events_are_put_at_their_times_with_their_weights_and_kinds(seed, n_stored):
    users, items, times, weights, kinds = np.random.default_rng(seed).integers(1, 5, (5, 30))

    def histories(rows):
        return Histories.of(users[rows], items[rows], 5, times[rows], weights[rows], kinds[rows])

    expected = sorted(zip(users, times, items, weights, kinds, strict=True), key=lambda event: event[:2])
    for found in (histories(slice(None)), histories(slice(n_stored)).merged(histories(slice(n_stored, None)))):
        assert list(zip(found.owners, found.times, found.items, found.weights, found.kinds, strict=True)) == expected


@given(item_lists, seeds)
def test_cooccurrence_agrees_with_counting(lists, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0.5, 2, (2, N_ITEMS))
    expected = np.zeros((N_ITEMS, N_ITEMS))
    for group in map(set, lists):
        for j in group:
            for i in group:
                expected[j, i] += a[j] * b[i] / len(group) ** 0.5

    ours, rows = Cooccurrence.of(ragged(lists).distinct(), a, b), random_matrix(rng, (3, N_ITEMS + 2), least=0)
    ours.add_rows(table(rows), sums := np.zeros((3, N_ITEMS), np.float32))
    np.testing.assert_allclose(sums, rows[:, :N_ITEMS] @ expected, rtol=1e-5)
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(dense(ours.strongest(N_ITEMS), N_ITEMS), expected, rtol=1e-5)


def one_users_events(times):
    return Histories.of(np.zeros(len(times), int), np.arange(len(times)), 1, np.asarray(times, float))


@given(seeds, st.sampled_from([1e-3, 1, 1e6]))
def test_an_age_counts_the_tenths_of_the_log_that_came_later_in_any_unit_of_time(seed, unit):
    times = unit * np.sort(np.random.default_rng(seed).random(201) ** 3)
    clock = Clock.of(one_users_events(times))
    np.testing.assert_allclose(clock.age_of(times), np.linspace(10, 0, 201), atol=0.003)
    last_tenth = times[-1] - times[180]
    assert clock.age_of(times[-1] + 2 * last_tenth) == pytest.approx(-2, abs=0.05)


def test_a_stray_date_is_not_the_logs_end():
    assert Clock.of(one_users_events([*range(500), 10**9])).end == 499


def test_a_user_with_fresh_events_is_aged_from_their_own_latest():
    clock = Clock.of(one_users_events(range(101)))
    histories = Histories.of(np.array([0, 0, 1]), np.arange(3), 2, np.array([90, 120, 90]))
    np.testing.assert_allclose(clock.ages(histories), [3, 0, 1], atol=0.01)


def test_a_log_of_one_moment_has_finite_ages():
    assert Clock.of(one_users_events([5, 5, 5])).age_of(np.array([5.0, 7.0])).tolist() == [0, -2]


def test_popularity_counts_each_user_once_by_their_latest_event():
    users, items = np.random.default_rng(0).integers(0, 6, (2, 101))
    ages = {(user, item): (100 - time) / 10 for time, (user, item) in enumerate(zip(users, items, strict=True))}
    counts = np.array([sum(0.5 ** (age / 2) for (_, i), age in ages.items() if i == item) for item in range(7)])
    found = popularity(Histories.of(users, items, 6, np.arange(101)), 7, half_life=2)
    np.testing.assert_allclose(found, counts / counts.max(), atol=1e-5)
