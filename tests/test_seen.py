"""What a run records of how much it was trained on."""

import json
import shutil

import numpy as np
import planted

from recbole_mm.io.live.seen import Seen, seen_by
from recbole_mm.io.run_folder import RunFolder


def test_a_run_records_its_events_and_their_times(shop_runs):
    log = planted.log()
    seen = seen_by(RunFolder(shop_runs["FREEDOM"]))["main"]
    assert (seen.users, seen.items) == (144, 100) and 0.9 * len(log) < seen.events <= len(log)
    assert log["timestamp"].min() <= seen.first_time < seen.early_time < seen.late_time < seen.last_time


def test_a_run_without_the_record_has_its_counts_from_its_result(shop_runs):
    folder = RunFolder(shutil.copytree(shop_runs["MMBlend"], "old"))
    manifest = folder.read_manifest()
    stored = manifest.pop("seen")["main"]
    folder.manifest.write_text(json.dumps(manifest))
    derived = seen_by(folder)["main"]
    assert (derived.users, derived.items) == (stored["users"], stored["items"])
    assert 0 < derived.events <= stored["events"]


def test_stray_dates_do_not_move_the_period():
    seen = Seen.of(1, 1, 52, np.array([-1e9, *range(50), 1e9]))
    assert (seen.early_time, seen.late_time, seen.last_time) == (0, 49, 1e9)
