"""Each feature and each source of candidates of the second stage, against a slow and obvious twin.

A stored scorer reads its features by name, so a twin here also pins down what each name means.
"""

from collections import namedtuple
from functools import cache, cached_property
from math import asinh, exp, log, log1p, sqrt
from statistics import mean

import numpy as np
import pytest

from recbole_mm.events import cooccurrence
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.reranking import candidates as drawing
from recbole_mm.reranking.behaviour import Behaviour
from recbole_mm.reranking.features import features_of
from recbole_mm.reranking.signals import NEW, STALE, ItemFacts
from recbole_mm.training.signals import build_signals, with_other_domain

N_USERS, N_SOLD, N_UNSOLD, N_OTHER = 25, 30, 4, 8
N_ITEMS = N_SOLD + N_UNSOLD
KINDS = ("buy", "view")
LATEST_ITEMS = 15  # of a user, that count as taken together. Some users here have more

Event = namedtuple("Event", "item time weight kind")


def random_history(rng, length, n_items, end):
    """Times are multiples of 5, so that some items share a basket."""
    times = np.sort(5.0 * rng.integers(0, end // 5, length))
    return [Event(rng.integers(n_items), time, rng.choice([0.5, 1, 4]), rng.integers(-1, 2)) for time in times]


def as_histories(people, has_times):
    owners = np.array([user for user, own in enumerate(people) for _ in own])
    items, times, weights, kinds = map(np.array, zip(*(event for own in people for event in own), strict=True))
    return Histories.of(owners, items, len(people), times if has_times else None, weights, kinds)


def as_ragged(lists):
    owners, items = np.array([(row, item) for row, own in enumerate(lists) for item in own]).T
    return Ragged.grouped(owners, items, len(lists))


def latest_first(history):
    return list(dict.fromkeys(event.item for event in reversed(history)))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def strongest(table, k):
    kept = np.zeros_like(table)
    for j, row in enumerate(table):
        for i in sorted((i for i in range(len(row)) if i != j), key=lambda i: -round(row[i], 6))[:k]:
            kept[j, i] = row[i]
    return kept


def at_mean_one(table):
    return table / np.abs(table[table != 0]).mean()


def normalized(table, prior=0):
    roots = np.sqrt(table.sum(1) + prior)
    return table / np.outer(roots, roots)


def together(groups, n_items):
    table, counts = np.zeros((n_items, n_items)), [sum(item in group for group in groups) for item in range(n_items)]
    for group in groups:
        for j in group:
            for i in set(group) - {j}:
                table[j, i] += 1 / sqrt(len(group) * counts[j] * counts[i])
    return table


def alike(neighbours, n_items):
    table = np.zeros((n_items, n_items))
    for lists, share in neighbours.values():
        for j, own in enumerate(lists):
            for rank, i in enumerate([i for i in own if i not in (j, -1)], 1):
                table[j, i] += share / sqrt(rank)
    return normalized(table + table.T)


def two_hops(by_behaviour, by_content):
    hop = at_mean_one(strongest(by_behaviour, 20)) + at_mean_one(strongest(by_content, 20))
    return strongest(hop @ hop, 100)


def random_neighbours(rng, n_items):
    def lists():
        return np.array([[item, *rng.permutation(n_items)[:3], -1] for item in range(n_items)])

    return {"text": (lists(), 0.7), "image": (lists(), 0.3)}


class Shop:
    """A random training log, the people who ask for lists, and the twins of all that depends on the log alone."""

    def __init__(self, has_times, is_ordered):
        rng = np.random.default_rng(0)
        self.has_times, self.is_ordered = has_times, is_ordered
        self.log = [random_history(rng, rng.integers(1, 30), N_SOLD, 500) for _ in range(N_USERS)]
        self.neighbours, self.joined_neighbours = (random_neighbours(rng, n) for n in (N_SOLD, N_SOLD + N_OTHER))
        self.joined = [[*latest_first(own)[:6], *(N_SOLD + rng.permutation(N_OTHER)[:3])] for own in self.log]
        self.vectors = rng.normal(0.3, 1, (N_ITEMS, 6)).astype(np.float32)

        # Beside trained users: someone without events, and some with unsold items and times past the log's end.
        fresh = [random_history(rng, length, N_ITEMS, end) for length, end in ((1, 500), (9, 15), (70, 540), (6, 900))]
        self.people = [*self.log[:4], [], *fresh]
        self.other_items = [rng.permutation(N_OTHER)[: user % 4].tolist() for user in range(len(self.people))]
        self.scores = rng.normal(2, 3, (len(self.people), N_ITEMS)).astype(np.float32)

        log = as_histories(self.log, has_times)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cooccurrence, "LATEST_ITEMS", LATEST_ITEMS)
            signals = build_signals(log, log, N_SOLD, self.neighbours, is_ordered, KINDS, has_learnt_content=True)
        signals = with_other_domain(signals, as_ragged(self.joined), N_SOLD + N_OTHER, self.joined_neighbours)
        self.facts = ItemFacts(signals, self.vectors, np.array([NEW, STALE, NEW, NEW]))
        self.behaviour = Behaviour(signals, as_histories(self.people, has_times), as_ragged(self.other_items))
        self.mean_weight = mean(event.weight for own in self.log for event in own)

    def age(self, time):
        """The clock has tests of its own."""
        return float(self.facts.signals.clock.age_of(np.array(time))) if self.has_times else 0.0

    @cached_property
    def columns(self):
        """By name, a value for each item."""
        ages = [[[self.age(e.time) for e in own if e.item == item] for own in self.log] for item in range(N_ITEMS)]
        users = [[(own[0], own[-1]) for own in by_user if own] for by_user in ages]  # their first and last age

        def relative(worth):
            counts = [sum(worth(first, last) for first, last in own) for own in users]
            return [log(count / mean(counts[:N_SOLD]) + 0.1) for count in counts]

        norms = np.linalg.norm(self.vectors, axis=1)
        repeats = [sum(first - last > 0.01 for first, last in own) for own in users]
        usual_share = sum(repeats) / sum(map(len, users))
        half_lives = {"0.016": 1 / 64, "0.062": 1 / 16, "0.25": 1 / 4, "1": 1, "4": 4}
        return {
            "popularity": relative(lambda first, last: 1),
            **{f"recent_{n}": relative(lambda first, last, h=h: 0.5 ** (last / h)) for n, h in half_lives.items()},
            "discovered": relative(lambda first, last: 0.5 ** (4 * first)),
            "age": [log(max((first for first, _ in own), default=0) + 0.01) for own in users],
            "mean_age": [log(mean([first for first, _ in own] or [0]) + 0.01) for own in users],
            "repeated": [(n + 5 * usual_share) / (len(own) + 5) for n, own in zip(repeats, users, strict=True)],
            "norm": norms / norms[:N_SOLD].mean(),
            "unsold": [item >= N_SOLD for item in range(N_ITEMS)],
        }

    def trend(self, item):
        names = ("recent_0.062", "recent_0.25") if self.has_times else ("popularity",)
        return sum(self.columns[name][item] for name in names)

    def _ease(self):
        taken = np.array([[item in latest_first(own) for item in range(N_SOLD)] for own in self.log], float)
        counts = taken.sum(0)
        inverse = np.linalg.inv(taken.T @ taken + max(50, 3 * counts @ counts / counts.sum()) * np.eye(N_SOLD))
        return np.eye(N_SOLD) - inverse / inverse.diagonal()

    def _transitions(self):
        table = np.zeros((N_SOLD, N_SOLD))
        for own in self.log:
            for place, event in enumerate(own):
                for steps, earlier in enumerate(own[:place][::-1][:5], 1):
                    if earlier.item != event.item:
                        table[earlier.item, event.item] += 0.5 ** (self.age(event.time) / 4) / steps
        return table

    @cached_property
    def tables(self):
        """By name, dense. Unsold items have no entries."""
        steps = self._transitions()
        tables = {
            "ease": self._ease(),
            "together": together([latest_first(own)[:LATEST_ITEMS] for own in self.log], N_SOLD),
            "alike": alike(self.neighbours, N_SOLD),
            "around": normalized(steps + steps.T / 2, prior=1),
            "following": steps / np.sqrt(np.outer(steps.sum(1) + 1, steps.sum(0) + 1)),
        }
        tables |= {"preceding": tables["following"].T, "two_hops": two_hops(tables["together"], tables["alike"])}
        size = N_SOLD + N_OTHER
        joined = {"together": together(self.joined, size), "alike": alike(self.joined_neighbours, size)}
        joined["two_hops"] = two_hops(*joined.values())
        tables |= {f"other_{name}": table[N_SOLD:, :N_SOLD] for name, table in joined.items()}
        return {name: np.pad(at_mean_one(table), (0, N_UNSOLD)) for name, table in tables.items()}

    @cached_property
    def cosines(self):
        """Between the items' directions, under the inverse of their covariance."""
        centred = unit(self.vectors) - unit(self.vectors)[:N_SOLD].mean(0)
        scatter = centred[:N_SOLD].T @ centred[:N_SOLD]
        products = centred @ np.linalg.inv(scatter + 0.01 * scatter.diagonal().mean() * np.eye(6)) @ centred.T
        return products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


def at_unit_length(weights):
    length = sqrt(sum(weight**2 for weight in weights.values()))
    return {item: weight / length for item, weight in weights.items()}


class Twin:
    """The features of one person, event by event."""

    def __init__(self, shop, user):
        self.shop, self.events, self.scores = shop, shop.people[user], shop.scores[user]
        self.other = shop.other_items[user]
        self.items = latest_first(self.events)
        self.whole = at_unit_length({item: log1p(self.amount(item)) for item in self.items})
        self.lately = at_unit_length({item: self.whole[item] / (1 + self.basket_place(item)) for item in self.items})

    def events_of(self, item):
        return [event for event in self.events if event.item == item]

    def age(self, event):
        """Now is the log's end, or the person's last event if that is later."""
        return self.shop.age(event.time) - min(0, self.shop.age(self.events[-1].time))

    def amount(self, item, half_life=np.inf):
        return sum(e.weight * 0.5 ** (self.age(e) / half_life) for e in self.events_of(item)) / self.shop.mean_weight

    def basket_place(self, item):
        if not self.shop.has_times:
            return self.items.index(item)
        time = self.events_of(item)[-1].time
        return mean(place for place, other in enumerate(self.items) if self.events_of(other)[-1].time == time)

    def sum_over(self, weights, table, item):
        return sum(weight * self.shop.tables[table][j, item] for j, weight in weights.items())

    def of_tables(self, item):
        histories = {
            "": self.whole,
            "_lately": self.lately,
            "_last": dict.fromkeys(self.items[:1], 1),
            "_rest": {j: 1 / place for place, j in enumerate(self.items) if place},
        }
        sums = {}
        for table in self.shop.tables:
            if table.startswith("other_"):
                sums[table] = self.sum_over({j: len(self.other) ** -0.5 for j in self.other}, table, item)
            else:
                sums |= {table + name: self.sum_over(weights, table, item) for name, weights in histories.items()}
        return {name: asinh(2 * value) for name, value in sums.items()}

    def of_cosines(self, item):
        cosines = {j: self.shop.cosines[j, item] for j in self.items}
        rarity = {j: exp(-self.shop.columns["popularity"][j] / 2) for j in self.items}
        means = {"cosine": self.whole, "cosine_lately": self.lately, "cosine_rare": rarity}
        near = [max(cosines[j], 0) for j in self.items[:20]] or [0]
        return {
            **{name: sum(own[j] / sum(own.values()) * cosines[j] for j in own) for name, own in means.items()},
            **{f"cosine_{n}": cosines[self.items[n - 1]] if n <= len(self.items) else 0 for n in (1, 2, 3)},
            "cosine_max": max(near),
            "cosine_rms": sqrt(mean(float(cosine) ** 2 for cosine in near)),
        }

    def of_the_user(self):
        events, items = self.events, self.items
        repeated = [j for j in items if self.age(self.events_of(j)[0]) - self.age(self.events_of(j)[-1]) > 0.01]
        return {
            "length": log1p(len(items)),
            "other_length": log1p(len(self.other)),
            "user_empty": not events,
            "user_events": log1p(len(events)),
            "user_distinct": len(items) / len(events) if events else 0,
            "user_idle": log(0.01 + (self.age(events[-1]) if events else 10)),
            "user_tenure": log(0.01 + (self.age(events[0]) if events else 0)),
            "user_lately": log1p(sum(self.amount(j, half_life=4) for j in items)),
            "user_repeats": len(repeated) / (len(items) + 1),
        }

    def of_the_last_event(self):
        last = self.events[-1]
        return {
            "last_popularity": self.shop.trend(last.item),
            "last_count": log1p(len(self.events_of(last.item))),
            "last_gap": log1p(last.time - self.events[-2:][0].time),
            "last_lead": min(max(-self.shop.age(last.time), 0), 1),
            **{f"last:{kind}": last.kind == code for code, kind in enumerate(KINDS)},
        }

    def of_an_own_item(self, item):
        events, own = self.events, self.events_of(item)
        events_ago = [n for n, event in enumerate(reversed(events)) if event.item == item]
        next_event = events[-events_ago[0]] if events_ago[0] else own[-1]
        return {
            "own": 1,
            "own_amount": log1p(self.amount(item)),
            "own_lately": log1p(self.amount(item, half_life=4)),
            "own_age": log(self.age(own[-1]) + 0.01),
            "own_is_last": item == events[-1].item,
            "own_place": 1 / (1 + self.items.index(item)),
            "own_count": log1p(len(own)),
            "own_fading": sum(0.8**n for n in events_ago),
            "own_events_ago": log1p(events_ago[0]),
            "own_time_ago": log1p(events[-1].time - own[-1].time),
            "own_first_time_ago": log1p(events[-1].time - own[0].time),
            "own_stay": log1p(next_event.time - own[-1].time),
            **{f"own_count:{kind}": log1p(sum(e.kind == code for e in own)) for code, kind in enumerate(KINDS)},
            **{f"own_last:{kind}": own[-1].kind == code for code, kind in enumerate(KINDS)},
        }

    def features(self, item):
        """Those of an own item are left out for any other, as are those of the last event where there is none."""
        sold = self.scores[:N_SOLD]
        features = {"first_raw": self.scores[item], "first": (self.scores[item] - sold.mean()) / sold.std()}
        features |= {name: column[item] for name, column in self.shop.columns.items()}
        features |= self.of_tables(item) | self.of_cosines(item) | self.of_the_user()
        features |= self.of_the_last_event() if self.events else {}
        return features | (self.of_an_own_item(item) if item in self.items else {})

    def preference(self, source):
        """The items that a source of candidates would draw, in its order."""
        shop, scores = self.shop, self.scores
        if source == "latest":
            return self.items
        if source == "own":
            return sorted(self.items, key=lambda j: (-self.amount(j, half_life=4), -scores[j]))
        sold, linked = range(N_SOLD), {"following": self.lately, "ease": self.whole}
        if source in linked:
            merits = {i: merit for i in sold if (merit := self.sum_over(linked[source], source, i)) > 0}
        else:
            merits = {
                "unsold": {i: scores[i] for i in range(N_SOLD, N_ITEMS) if shop.facts.newness[i - N_SOLD] != STALE},
                "first_stage": {i: scores[i] for i in sold},
                "trending": {i: scores[i] / scores[:N_SOLD].std() + shop.trend(i) for i in sold},
                "popular": {i: shop.trend(i) for i in sold},
            }[source]
        return sorted(merits, key=lambda i: -merits[i])


@cache
def shop_of(kind):
    return Shop(has_times=kind == "timed", is_ordered=kind != "unordered")


@pytest.mark.parametrize(
    ("kind", "for_next_event", "n_features"),
    [("timed", True, 69), ("timed", False, 38), ("ordered", True, 32), ("unordered", False, 17)],
)
def test_every_feature_has_a_twin_and_agrees_with_it(kind, for_next_event, n_features):
    shop = shop_of(kind)
    scores = shop.scores.copy()
    candidates = drawing.draw_all(scores, np.arange(N_ITEMS), drawing.standardise(shop.facts, scores))
    found = features_of(shop.facts, shop.behaviour, candidates, for_next_event)
    twins = [list(map(Twin(shop, user).features, range(N_ITEMS))) for user in range(len(shop.people))]

    without_twin = found.keys() - {name for row in twins for twin in row for name in twin}
    assert not without_twin, "A new feature needs a twin in this file."
    for name, values in found.items():
        expected = np.array([[twin.get(name, 0) for twin in row] for row in twins], float)
        assert np.ptp(expected) > 0, name
        np.testing.assert_allclose(np.broadcast_to(values, expected.shape), expected, atol=2e-4, err_msg=name)
    assert len(found) == n_features, "A stored scorer may read any feature, so none may go."


@pytest.mark.parametrize("sources", [*([source] for source in drawing.SOURCES), drawing.SOURCES], ids="+".join)
def test_each_source_draws_what_its_twin_does_and_nothing_forbidden(sources):
    shop, count = shop_of("timed"), 3
    counts = {"unsold": 1} | dict.fromkeys(sources, count)
    scores, is_forbidden = shop.scores.copy(), np.random.default_rng(1).random(shop.scores.shape) < 0.2
    scale = drawing.standardise(shop.facts, scores)
    scores[is_forbidden] = -np.inf
    priors = np.where(shop.facts.newness == STALE, -np.inf, 0).astype(np.float32)
    found = drawing.draw(counts, shop.facts, shop.behaviour, scores, scale, priors)

    for user, (items, first_scores) in enumerate(zip(found.items, found.first_scores, strict=True)):
        twin, drawn = Twin(shop, user), []
        for source in (source for source in drawing.SOURCES if source in counts):
            # The popular items are the same few for everyone, so one that is ruled out is not replaced.
            wanted = twin.preference(source)[: count if source == "popular" else None]
            ruled_out = drawn if source in ("own", "latest") else drawn + twin.items
            drawn += [i for i in wanted if i not in ruled_out and not is_forbidden[user, i]][: counts[source]]
        assert items[items >= 0].tolist() == sorted(drawn)
        assert np.array_equal(first_scores[items >= 0], shop.scores[user, sorted(drawn)])
        is_gone = is_forbidden[user] | np.isin(range(N_ITEMS), drawn)
        assert np.array_equal(scores[user], np.where(is_gone, -np.inf, shop.scores[user]))


def test_without_learnt_content_an_unsold_item_passes_for_a_median_one():
    shop = shop_of("timed")
    log = as_histories(shop.log, has_times=True)
    signals = build_signals(log, log, N_SOLD, {}, True, KINDS, has_learnt_content=False)
    for name, column in signals.columns.items():
        assert column[-1] == pytest.approx(np.median(shop.columns[name][:N_SOLD]), abs=1e-4), name
