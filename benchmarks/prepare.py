"""Time `prepare` on one and ten million interactions, and the loading of a large feature file.

    python benchmarks/prepare.py [interactions] [features]

Each figure comes from a process of its own, on generated files in a temporary folder (about 2 GB).
"""

import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

ITEMS, WIDTH = 18_357, 4096  # Amazon Sports' image features


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_clicks(path, rows, shop):
    """Twenty rows a user and a hundred an item on average, with popular items, text ids and a few repeats.

    A shop's log has dates, kinds, quantities and guests where the other has ratings and timestamps.
    """
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    random = np.random.default_rng(0)
    columns = {
        name: pa.array([f"{name[0]}{number:09}" for number in range(size)]).take(
            pa.array((random.random(rows) ** power * size).astype(int), mask=random.random(rows) < missing)
        )
        for name, size, power, missing in (("user_id", rows // 20, 1.5, shop / 10), ("item_id", rows // 100, 3, 0))
    }
    times = random.integers(16 * 10**11, 17 * 10**11, rows)
    if shop:
        kinds = pa.array(["view", "cart", "purchase", "remove_from_cart"]).take(random.integers(0, 4, rows))
        dates = pa.array(times // 1000, pa.timestamp("s"))
        columns |= {"event_type": kinds, "quantity": random.integers(-1, 20, rows), "placed": dates}
    else:
        columns |= {"rating": random.integers(1, 6, rows), "timestamp": times}
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))


def time_prepare(path, options):
    start = time.perf_counter()
    from recbole_mm import prepare

    imported = time.perf_counter()
    prepare(path, path.stem, data_path=path.parent, overwrite=True, k_core=5, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return imported - start, time.perf_counter() - imported, time.process_time(), peak / 1e9


def write_features(folder):
    import numpy as np
    import pandas as pd

    from recbole_mm.io.modality import Modality
    from recbole_mm.preparation.writing import write_vectors

    folder.mkdir()
    rows = "".join(f"{item % 100}\t{item}\n" for item in range(ITEMS))
    (folder / f"{folder.name}.inter").write_text(f"user_id:token\titem_id:token\n{rows}")
    vectors = np.random.default_rng(0).standard_normal((ITEMS, WIDTH), np.float32).round(4)
    write_vectors(folder, Modality("image", "", vectors), pd.Index(map(str, range(ITEMS))), "atomic")


def time_our_load(folder):
    from recbole_mm.config.entry import UserConfig
    from recbole_mm.datasets.dataset import Dataset

    config = UserConfig("FREEDOM", folder.name, config_dict={"data_path": str(folder.parent)})
    start = time.perf_counter()
    assert Dataset(config).modalities()["image"].vectors.shape == (ITEMS + 1, WIDTH)
    return time.perf_counter() - start


def time_recbole_load(folder):
    """Reading only: RecBole's conversion to tensors would come on top."""
    import csv
    import warnings

    from recbole.config import Config
    from recbole.data.dataset import Dataset

    import recbole_mm  # noqa: F401  (lets RecBole run on numpy 2)

    sys.argv[1:] = []
    warnings.simplefilter("ignore")
    csv.field_size_limit(1 << 24)
    columns = {"inter": ["user_id", "item_id"], "image": ["item_id", "image"]}
    settings = {"data_path": str(folder.parent), "additional_feat_suffix": ["image"], "load_col": columns}
    config = Config("BPR", folder.name, config_dict=settings)
    start = time.perf_counter()
    assert len(Dataset(config).image_feat) == ITEMS
    return time.perf_counter() - start


def interactions(root):
    for rows, shop in ((1_000_000, False), (10_000_000, False), (10_000_000, True)):
        apart(write_clicks, path := root / "clicks.csv", rows, shop)
        imports, work, cpu, peak = apart(time_prepare, path, {} if shop else {"min_rating": 2})
        print(
            f"{rows:>10,} {'shop events' if shop else 'ratings'}: {imports:.1f} s of imports, {work:.2f} s of work, "
            f"{cpu:.1f} s of CPU in all, peak {peak:.2f} GB"
        )


def features(root):
    apart(write_features, folder := root / "wide")
    print(f"{ITEMS:,} x {WIDTH:,} numbers in {(folder / 'wide.image').stat().st_size / 1e6:.0f} MB of text")
    for name, load in (("RecBole", time_recbole_load), ("first load", time_our_load), ("second load", time_our_load)):
        print(f"  {name}: {apart(load, folder):.2f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        os.environ["RECBOLE_MM_CACHE"] = os.path.join(temporary, "cache")
        for part in sys.argv[1:] or ["interactions", "features"]:
            {"interactions": interactions, "features": features}[part](Path(temporary))
