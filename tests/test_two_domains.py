import numpy as np
import planted
import pytest
import torch

import recbole_mm
from recbole_mm import UserError
from recbole_mm.evaluation.unpadding import stages_of


@pytest.fixture
def pair(tmp_path, build):
    """Books has the users u0 to u59, and films has u40 to u119 under the prefix that is given."""

    def pair(prefix="u", model="DisenCDR", **settings):
        rng = np.random.default_rng(0)
        for name, users, start in (("books", range(60), "u"), ("films", range(40, 120), prefix)):
            rows = [(f"{start}{u}", f"i{i}") for u, i in planted.pairs(120, 60, 10, rng) if u in users]
            planted.write_rows(tmp_path / name / f"{name}.inter", ["user_id:token", "item_id:token"], rows)
        domains = {"source_domain": {"dataset": "books"}, "target_domain": "films"}
        return build(model, "pair", data_path=str(tmp_path), embedding_size=8, **domains, **settings)

    return pair


def test_shared_users_come_first_and_the_others_are_kept(pair):
    _, data, model = pair()
    source, target = (ids["users"] for ids in data.dataset.id_maps().values())
    assert source[:21] == target[:21] == ["[PAD]", *(f"u{n}" for n in range(40, 60))]
    assert (model.source_num_users, model.target_num_users, model.overlapped_num_users) == (61, 81, 21)
    assert model.source_share[1:21].min() > 0
    assert model.source_share[21:].flatten().tolist() == [1.0] * 40 + [0.0] * 60
    assert [len(users) for users, _ in model.eval().embeddings().values()] == [61, 81]


def test_an_epoch_visits_every_interaction_with_a_partner_of_the_same_user(pair):
    _, data, model = pair(train_batch_size=10_000, warmup_epochs=0)
    (batch,) = data.train
    for part in data.train.dataset.domains.values():
        history = torch.tensor(part.inter_matrix().toarray())
        users, items, negatives = (batch[name] for name in (part.uid_field, part.iid_field, f"neg_{part.iid_field}"))
        visited = torch.zeros_like(history).index_put((users[users > 0], items[users > 0]), history.new_ones(()))
        assert torch.equal(visited, history)
        assert not history[users, negatives].any()
    source, target = batch[model.SOURCE_USER_ID], batch[model.TARGET_USER_ID]
    assert torch.equal(source == target, source.maximum(target) < model.overlapped_num_users)
    assert sum(model.train().calculate_loss(batch)).isfinite()


def test_users_are_matched_by_a_link_file(pair, tmp_path):
    with pytest.raises(UserError, match="share no user"):
        pair("f")
    header = ["source_user_id:token", "target_user_id:token"]
    planted.write_rows(tmp_path / "links", header, [("u3", "f100"), ("u4", "unknown")])
    _, data, model = pair("f", user_link_file_path=str(tmp_path / "links"))
    assert [ids["users"][1] for ids in data.dataset.id_maps().values()] == ["u3", "f100"]
    assert model.overlapped_num_users == 2
    planted.write_rows(tmp_path / "links", header, [("u3", "f100"), ("u4", "f100")])
    with pytest.raises(UserError, match="links, line 3"):
        pair("f", user_link_file_path=str(tmp_path / "links"))


def test_joined_domains_keep_equal_item_ids_apart(pair):
    _, data, model = pair(model="BPR")
    assert (model.n_users, model.n_items) == (121, 121)
    source, target = (stages.first for stages in stages_of(model, data.dataset.build()[0]).values())
    assert np.array_equal(source.users[:20], target.users[:20])
    assert not np.isin(source.items, target.items).any()


def test_a_model_on_joined_domains_learns_both(data_path):
    settings = {"data_path": str(data_path), "epochs": 10, "learning_rate": 0.02, "train_batch_size": 256}
    result = recbole_mm.run("LightGCN", "a_b", config_dict=settings)
    assert min(result["test_result"][name]["hit@10"] for name in ("source", "target")) > 0.3  # chance is 0.11


def test_validation_is_carved_from_training_and_leaves_nobody_cold(build):
    for part in build("BPR", "a_b", valid_share=0.1)[1].dataset.domains.values():
        train, valid, test = (split.inter_matrix("csr") for split in part.build())
        assert (train.nnz, valid.nnz, test.nnz) == (756, 84, 120)
        assert valid.sum(1).max() == 1
        assert train[:, valid.indices].sum(0).min() > 0


def test_the_demo_pair_cuts_ml_100k_in_two(build):
    dataset = build("Pop", "ml-100k-genres")[1].dataset
    source, target = (set(ids["items"][1:]) for ids in dataset.id_maps().values())
    assert (len(source), len(source | target), len(source & target), len(dataset)) == (725, 1682, 0, 100_000)
