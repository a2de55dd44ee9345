"""Over generated catalogues, feeds and requests, through Python, the command line and HTTP.

What a filter allows is worked out here from the generated cells, without the product's code.
"""

import csv
import json
import operator
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import planted
import pytest
from servers import ask, running, wait_for

import recbole_mm
from recbole_mm import Recommender
from recbole_mm.cli import main

N_TRAINED = 1200  # so that a list of 1,000 leaves items out
N_FEEDS = 4
N_REQUESTS = 60  # for each feed
LONGEST = 1000

VALUES = {
    "stock": [0, 0, 1, 5, 20, None, "sold out"],
    "price": [0.5, 1.5, 5, 19.99, 1200, None, "on request"],
    "category": ["Kitchen", "kitchen", "Toys", "Bath, bed", "Café", None],
    "code": ["1.1", "1.10", "007", "7"],
}
BOUNDS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
SIGNS = {"min": ">=", "max": "<=", "above": ">", "below": "<", "is": "=", "not": "!=", "has": "~"}
OUTDATED = object()  # the cell of an item that the feed leaves out


def generated_rows(items, columns, rng):
    def title(item):
        return f"colour{int(item[1:]) % 4} size{int(item[1:]) % 7}"

    return {item: {"title": title(item)} | {name: rng.choice(VALUES[name]) for name in columns} for item in items}


def write_table(path, rows, rng):
    """With headers in any letter case, and with decimal points or commas."""
    names = list(next(iter(rows.values())))
    separator, point = rng.choice([(",", "."), (";", ",")])
    with open("partial.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["item_id", *(rng.choice([name, name.title(), name.upper()]) for name in names)])
        for item, row in rows.items():
            cells = [str(cell).replace(".", point) if isinstance(cell, float) else cell for cell in row.values()]
            writer.writerow([item, *cells])
    Path("partial.csv").replace(path)


def generated_feed(catalogue, number, rng):
    """Return a table's rows, and the cells that then hold. Each feed has another number of new items."""
    columns = rng.sample(sorted(VALUES), rng.randint(2, 4))
    listed = rng.sample(sorted(catalogue), round(len(catalogue) * [1, 0.9, 0, 0.2][number]))
    rows = generated_rows([*listed, *(f"n{n}" for n in range(5 + number))], columns, rng)
    unlisted = dict.fromkeys(columns, OUTDATED) if listed else {}
    cells = {item: row | unlisted for item, row in catalogue.items()}
    for item, row in rows.items():
        cells[item] = catalogue.get(item, dict.fromkeys(VALUES)) | row
    return rows, cells


def generated_condition(column, rng):
    if column in ("stock", "price") and rng.random() < 0.7:
        return rng.choice(sorted(BOUNDS)), rng.choice([0, 1.5, 5, 20])
    if column == "category" and rng.random() < 0.3:
        return "has", rng.choice(["BED", "t", "é"])
    words_aside = [value for value in VALUES[column] if value not in ("sold out", "on request")]
    return rng.choice(["is", "not"]), rng.sample(words_aside, rng.randint(1, 2))


def meets(cell, test, value):
    def folded(cell):
        return cell.lower() if isinstance(cell, str) else cell

    if cell is OUTDATED:
        return False
    if test in BOUNDS:
        return isinstance(cell, int | float) and BOUNDS[test](cell, value)
    if test == "has":
        return cell is not None and value.lower() in cell.lower()
    return (folded(cell) in map(folded, value)) == (test == "is")


@dataclass
class Request:
    route: str
    query: dict  # whom or what the list is for, as in JSON
    options: dict

    @classmethod
    def generated(cls, items, rng):
        def some(*sizes):
            return rng.sample(items, rng.choice(sizes)) + ["ghost", "phantom"][: rng.randint(0, 2)]

        user, history = rng.choice(["u1", "u2", "stranger"]), rng.sample(items, 3)
        route, query = rng.choice(
            [
                ("recommend", {"user": user}),
                ("recommend", {"user": user, "history": history}),
                ("recommend", {"history": history}),
                ("similar", {"item": history[0]}),
                ("together", {"item": history[0]}),
                ("similar", {"items": history, "user": user}),
                ("together", {"items": history, "user": user}),
            ]
        )
        columns = rng.sample(sorted(VALUES), rng.randint(1, 2))
        possible = {
            "where": (0.7, {name: dict([generated_condition(name, rng)]) for name in columns}),
            "allow": (0.3, some(0, 5, 300, len(items) - 20)),
            "block": (0.4, some(0, 5, 600)),
            "candidates": (0.25, some(0, 5, 300)),
            "novelty": (0.2, rng.random()),
            "new_places": (0.3, rng.choice([1, 3, 50])),
            "cap": (0.2, {"code": rng.choice([1, 30])}),
        }
        return cls(route, query, {name: value for name, (chance, value) in possible.items() if rng.random() < chance})

    def allowed(self, cells):
        options = self.options
        items = set(options.get("candidates", cells)) - set(options.get("block", ()))
        items &= set(options.get("allow", items))
        for column, tests in options.get("where", {}).items():
            ((test, value),) = tests.items()
            items = {item for item in items if item in cells and meets(cells[item][column], test, value)}
        return items

    def in_python(self, run, k):
        if self.route == "recommend":
            lists = run.recommend(self.query.get("user"), k, history=self.query.get("history"), **self.options)
        else:
            items = self.query.get("items") or self.query["item"]
            lists = getattr(run, self.route)(items, k, cart=True, user=self.query.get("user"), **self.options)
        return [row[2] for row in lists]

    def over_http(self, port, k):
        status, answer = ask(port, self.route, {"k": k, **self.query, **self.options})
        assert status == 200, answer
        return [item["item_id"] for item in answer["items"]]

    def on_the_command_line(self, run, k, capsys):
        of_items = "similar_to" if self.route == "similar" else "together_with"
        names = {"user": "users", "item": of_items, "items": of_items}
        flags = ["--cart"] if "items" in self.query else []
        for name, value in (self.query | self.options).items():
            if name == "where":
                conditions = ((column, *next(iter(tests.items()))) for column, tests in value.items())
                flags += [f"--where={column}{SIGNS[test]}{written(wanted)}" for column, test, wanted in conditions]
            elif name == "cap":
                flags.append(f"--cap=code={value['code']}")
            else:
                flags.append(f"--{names.get(name, name)}={written(value)}")
        capsys.readouterr()
        assert main(["recommend", f"--run={run}", "--new_items=feed.csv", "--format=jsonl", f"--k={k}", *flags]) == 0
        return [json.loads(line)["item_id"] for line in capsys.readouterr().out.splitlines()]


def written(value):
    if isinstance(value, list):
        return ", ".join("" if one is None else str(one) for one in value)
    return str(value)


@pytest.mark.parametrize(("seed", "model"), [(0, "MMBlend"), (1, "FREEDOM")])
def test_no_forbidden_item_is_returned_and_a_short_list_starts_a_long_one(seed, model, capsys):
    rng = random.Random(seed)
    log = planted.log(rows=12_000, n_users=300, n_items=N_TRAINED, seed=seed)
    catalogue = generated_rows(sorted(set(log["item_id"])), VALUES, rng)
    write_table("products.csv", catalogue, rng)
    recbole_mm.prepare(log, "shop", items="products.csv", text_encoder="tfidf")
    settings = {"holdout": "none", "epochs": 1, "embedding_size": 16, "use_gpu": False}
    recbole_mm.run(model, "shop", config_dict=settings, output_dir="run")
    plain = Recommender("run")
    assert set(plain.item_ids) == set(catalogue) and len(catalogue) > LONGEST

    write_table("feed.csv", catalogue, rng)
    lengths = []
    with running(["--run=run", "--new_items=feed.csv"]) as (port, _):
        for number in range(N_FEEDS):
            rows, cells = generated_feed(catalogue, number, rng)
            write_table("feed.csv", rows, rng)
            run = plain.with_item_files("feed.csv")
            wait_for(port, items=len(cells), status="ok")
            for _ in range(N_REQUESTS):
                request = Request.generated(sorted(cells), rng)
                longest, allowed = request.in_python(run, LONGEST), request.allowed(cells)
                assert set(longest) <= allowed and len(set(longest)) == len(longest), request
                if cap := request.options.get("cap"):
                    codes = Counter(cells[item]["code"] for item in longest if item in cells)
                    assert all(codes[code] <= cap["code"] for code in VALUES["code"]), request
                elif "candidates" in request.options:
                    assert set(longest) == allowed, request
                for k in (1, 10, rng.randint(2, 200), rng.randint(200, LONGEST)):
                    assert request.in_python(run, k) == longest[:k], (request, k)
                k = rng.choice([10, rng.randint(1, LONGEST)])
                assert request.over_http(port, k) == longest[:k], (request, k)
                if rng.random() < 0.25:
                    assert request.on_the_command_line("run", k, capsys) == longest[:k], (request, k)
                lengths.append(len(longest))
    assert {0, LONGEST} <= set(lengths) and sum(length > 10 for length in lengths) > len(lengths) / 3
