"""Small inputs on which a result could be silently wrong, each with the commands that a user would type."""

import io
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from catalogue import contents
from visits import small_scorer_steps

from recbole_mm.cli import main

CASES = Path(__file__).with_name("cases")
TOY = "--model=BPR --dataset=toy --epochs=1"
CONFIGURED = f"{TOY} --config_files=c.yaml"
SHOP = "prepare --interactions=orders.csv --items=items.csv --text_encoder=tfidf --dataset=shop"
BLEND = "--model=MMBlend --dataset=shop --epochs=5 --topk=5 --output_dir=run"


@pytest.fixture
def mm(request, capsys, caplog):
    """Runs a command in a copy of the case that the test is named after, and returns all that it said."""
    case = CASES / request.node.originalname.removeprefix("test_")
    if case.is_dir():
        shutil.copytree(case, ".", dirs_exist_ok=True)

    def mm(command, fails=False):
        caplog.clear()
        with small_scorer_steps():
            code, said = main(shlex.split(command)), "".join(capsys.readouterr())
        assert code == int(fails), said
        return said + caplog.text

    return mm


def sizes(said):
    return tuple(map(int, re.search(r"(\d+) train, (\d+) valid, (\d+) test", said).groups()))


def result(run="run"):
    return json.loads(Path(run, "result.json").read_text())


def files(*paths):
    return [Path(path).read_bytes() for path in paths]


def test_benchmark_filtered(mm):
    said = mm(CONFIGURED)
    assert "20 users, 30 items, 100 train, 40 valid, 60 test" in said
    assert "item_inter_num_interval has no effect" in said
    assert sum(sizes(mm(f"{CONFIGURED} --rework_split_files=true"))) < 200


def test_benchmark_resplit(mm):
    assert sizes(said := mm(CONFIGURED)) == (100, 40, 60)
    assert "eval_args.split has no effect" in said


def test_cdr_config(mm):
    for name in ("", "--dataset=pair"):
        assert "20 shared_users" in mm(f"--model=DisenCDR --config_files=c.yaml --epochs=1 {name}")


def test_checkpoint_dir_ignored(mm):
    mm(CONFIGURED)
    assert len(list(Path("keep_here").glob("*/result.json"))) == 1 and not Path("runs").exists()


def test_damaged_checkpoint(mm):
    mm("--model=BPR --dataset=ml-100k --epochs=1 --output_dir=run")
    (whole,) = files("run/best.pt")
    for damaged in (whole[:286_720] + bytes(65_536) + whole[352_256:], whole[:20_000]):
        Path("run/best.pt").write_bytes(damaged)
        assert "best.pt is damaged" in mm("evaluate --run=run", fails=True)
    Path("run/vectors.npz").unlink()
    assert "vectors.npz is missing. --resume" in mm("recommend --run=run", fails=True)
    mm("--resume=run")
    assert "rank" in mm("recommend --run=run --users=1")


def test_data_path_empty(mm):
    assert sizes(mm(CONFIGURED)) == (160, 20, 20)


def test_deploy_from_config(mm):
    mm(SHOP)
    mm("--model=MMBlend --dataset=shop --topk=5 --first_stage=graph --output_dir=run")  # whose epochs are a limit
    mm("--config_files=run/config.yaml --holdout=none --output_dir=live")
    assert Path("live/pilot").is_dir() and len(result("live")["epochs"]) < 200
    mm("--config_files=live/config.yaml --output_dir=again")
    assert files("again/vectors.npz") == files("live/vectors.npz")


def test_empty_valid_file(mm):
    assert sizes(mm(CONFIGURED)) == (100, 0, 60)


def test_extra_file_as_modality(mm):
    said = mm("--model=FREEDOM --dataset=toy --epochs=1")
    assert "Modality text" in said and "skipped as unused: toy.notes" in said


def test_filter_by_item_ignored(mm):
    said = mm(CONFIGURED)
    assert "24 items" in said and sum(sizes(said)) == 166 and "left out 34 interactions" in said


def test_float_ids(mm):
    said = mm("prepare --interactions=o.csv --dataset=f --split=leave_one_out", fails=True)
    assert "'1'" in said and "'1.0'" in said


def test_interval_capital_inf(mm):
    assert sizes(mm(CONFIGURED)) == (160, 20, 20)


def test_interval_typo(mm):
    assert "val_interval: rating needs" in mm("--model=Pop --dataset=ml-100k --config_files=v.yaml", fails=True)


def test_legacy_keys(mm):
    for file, key in (("a.yaml", "neg_sampling"), ("b.yaml", "device")):
        assert sizes(said := mm(f"{TOY} --config_files={file}")) == (160, 20, 20)
        assert f"{key} has no effect" in said


def test_load_col_item_ignored(mm):
    command = "--model=MMBlend --dataset=toy --epochs=1"
    assert "Modality look: 3 numbers" in mm(f"{command} --config_files=c.yaml")
    assert "trains without content" in (said := mm(command)) and "skipped as unused: toy.item" in said


def test_mmblend_negatives(mm):
    said = mm("--model=MMBlend --dataset=toy --config_files=c.yaml --epochs=1")
    assert "train_neg_sample_args has no effect: MMBlend draws its own" in said


def test_mmrec_feature_names(mm):
    said = mm("--model=MMBlend --dataset=toy --epochs=1")
    assert "found no modality" in said and "skipped as unused: encoder_a.npy" in said
    said = mm("--model=FREEDOM --dataset=toy --config_files=c.yaml --epochs=1")
    assert re.search(r"Modality text: .*encoder_a.npy", said) and "skipped" not in said


def test_narrow_console(mm, monkeypatch):
    Path("orders.csv").write_text(Path("orders.csv").read_text().replace("u0,", "é,"), "utf-8")
    mm(SHOP)
    mm(BLEND)
    for command, expected in (
        ("compare --models=Pop,BPR --dataset=shop --topk=5 --epochs=2 --seeds=1,2", rb"\xb1"),
        ("recommend --run=run --format=csv", "é,1,".encode()),
    ):
        monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
        mm(command)
        assert expected in console.buffer.getvalue()


def test_no_validation_claim(mm):
    assert "the last epoch was used" in mm(f"{CONFIGURED} --output_dir=run")
    assert "the last epoch was used" in result()["protocol"]["selected_by"]


def test_order_ignored(mm):
    mm(f"{SHOP} --split=random")
    for name, value in (("eval_args.order", "TO"), ("split_seed", 7)):
        command = f"--model=Pop --dataset=shop --topk=5 --{name}={value}"
        assert f"Setting {name}" in mm(command, fails=True)
        assert "Split: {'RS'" in mm(f"{command} --eval_args.split='{{RS: [8, 1, 1]}}'")


def test_ordinary_files(mm):
    made = []
    for table in ("orders.csv", "parts.parquet", "orders.csv.bz2", "orders.zip", "orders.xlsx"):
        mm(f"prepare --interactions={table} --dataset=x --overwrite")
        made.append(contents(Path("dataset/x")))
    assert all(folder == made[0] for folder in made)
    for vectors in ("wide.csv", "v.npz", "v.pt"):
        flags = f"--vectors=a={vectors} --vector_ids=v.ids --dataset=x --overwrite"
        assert "4 numbers" in mm(f"prepare --interactions=orders.csv {flags}")


def test_output_over_input(mm):
    mm(SHOP)
    mm(BLEND)
    before = files("h.csv", "run/best.pt", "run/result.json", "items.csv")
    mm("recommend --run=run --history_file=h.csv --output=h.csv", fails=True)
    mm("recommend --run=run --output=items.csv", fails=True)
    for name in ("best.pt", "result.json"):
        mm(f"evaluate --run=run --output=run/{name}", fails=True)
    assert files("h.csv", "run/best.pt", "run/result.json", "items.csv") == before
    for _ in range(2):
        mm("evaluate --run=run --output=scores.json")
        for ending in ("csv", "jsonl", "parquet"):
            mm(f"recommend --run=run --output=lists.{ending}")
    mm("recommend --run=run --history_file=lists.csv --output=lists.csv", fails=True)


def test_overwrite_loses_settings(mm):
    mm(SHOP)
    with open("dataset/shop/shop.yaml", "a") as file:
        file.write("MMBlend:\n  content_weight: 0.5\n")
    mm(f"{SHOP} --overwrite")
    assert "content_weight: 0.5" in Path("dataset/shop/shop.yaml").read_text()


def test_own_ml100k(mm):
    assert "(ml-100k.text)" in mm("--model=FREEDOM --dataset=ml-100k --epochs=1")


def test_rated_low(mm):
    mm(f"{SHOP} --min_rating=4")
    mm(BLEND)
    mm("recommend --run=run --k=20 --output=offered.csv")
    offered, rated = (pd.read_csv(name) for name in ("offered.csv", "orders.csv"))
    assert len(offered) > 100
    assert offered.merge(rated, left_on=["user_id", "item_id"], right_on=["customer_id", "product_id"]).empty


def test_recbole_embedding_file(mm):
    for flag in ("--config_files=c.yaml", "--modalities=vecs"):
        assert "3 numbers for 30 of 30 items" in mm(f"--model=FREEDOM --dataset=toy --epochs=1 {flag}")


def test_resume_without_last(mm):
    mm(SHOP)
    mm(BLEND)
    mm("--resume=run --epochs=1")
    assert "\nepochs: 5\n" in Path("run/config.yaml").read_text()
    Path("run/last.pt").unlink()
    before = files("run/best.pt", "run/vectors.npz", "run/config.yaml", "run/result.json")
    assert "last.pt is missing" in mm("--resume=run --epochs=1", fails=True)
    assert files("run/best.pt", "run/vectors.npz", "run/config.yaml", "run/result.json") == before


def test_seed_keeps_split(mm):
    assert "does not choose the split. split_seed" in mm(f"{CONFIGURED} --output_dir=a")
    assert "does not choose" not in mm(f"{CONFIGURED} --split_seed=7 --output_dir=b")
    assert result("a")["fingerprint"] != result("b")["fingerprint"]


def test_short_dates(mm):
    assert "--time_format" in mm("prepare --interactions=d.csv --dataset=d --split=user_time", fails=True)


def test_split_files_shadowed(mm):
    assert re.search(r"read toy.inter; skipped as unused: toy.test.inter, .*benchmark_filename", mm(TOY))


def test_tiny_features(mm):
    mm("prepare --interactions=orders.csv --vectors=a=v.npy --dataset=t")
    assert "too small" in mm("--model=FREEDOM --dataset=t --epochs=1 --topk=5", fails=True)
    assert not list(Path().glob("runs/*"))


def test_train_test_only(mm):
    assert sizes(mm(f"{TOY} --benchmark_filename=train,test")) == (97, 3, 60)
    assert sizes(mm(f"{TOY} --benchmark_filename=train,test --valid_share=0")) == (100, 0, 60)


def test_two_encodings(mm):
    command = "prepare --interactions=o.csv --items=i.csv --text_encoder=tfidf --dataset=e"
    (advice,) = re.findall(r"--encoding=\S+", mm(command, fails=True))
    mm(f"{command} {advice}")
    assert "café\tcrème" in Path("dataset/e/e.item").read_text("utf-8")


def test_user_lists(mm):
    said = mm(TOY)
    assert "20 users" in said and sizes(said) == (155, 5, 40)
    said = mm("prepare --interactions=lists.tsv --columns=user,item --dataset=made", fails=True)
    assert "list" in said


def test_valid_txt_ignored(mm):
    assert sizes(mm(f"{TOY} --eval_args.mode=full")) == (140, 40, 20)


def test_wandb_missing(mm, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    said = mm(CONFIGURED, fails=True)
    assert "pip install wandb" in said and len(said.splitlines()) == 1


def test_serving_own_files(mm):
    mm(SHOP)
    mm(BLEND)
    ask = "recommend --run=run --format=csv"
    assert mm(f"{ask} --users_file=empty.txt").split() == ["user_id,rank,item_id,score"]
    assert (
        mm(f"{ask} --history_file=orders.csv --k=1").count(",1,") == pd.read_csv("orders.csv")["customer_id"].nunique()
    )
    for flags in ("--users=u0 --block=999", "--history=101,999"):
        assert "skipped: 999" in (said := mm(f"{ask} {flags}")) and ",10," in said
    assert ",901," in mm(f"{ask} --users=u0 --new_items=more.csv --k=30")


def test_cold_start_pair(mm):
    said = mm("--model=MMBlend --dataset=a_b --epochs=1 --eval_args.mode=uni10 --topk=5")
    assert said.count("180 train, 10 valid, 10 test") >= 2
    assert "16 shared_users" in said
    assert "knows nothing of them" in mm("--model=BPR --dataset=a_b --domain=target", fails=True)
