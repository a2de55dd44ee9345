"""Where the libraries and devices under the code behave otherwise than on the machine that runs these tests."""

import ast
import socket
from collections import defaultdict
from datetime import timedelta
from importlib import metadata
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import recbole_mm
from recbole_mm import UserError, ops
from recbole_mm.checks.devices import PRETENDED, NoWaiting, PretendedGpu
from recbole_mm.config import devices
from recbole_mm.config.merging import changed
from recbole_mm.io import memory
from recbole_mm.models.multimodal.vbpr import VBPR
from recbole_mm.training import distributed, footprint

ROOT = Path(__file__).parents[1]
MIB = 1 << 20


def test_a_recomputation_draws_the_same_numbers_on_a_gpu_that_no_argument_lies_on(monkeypatch):
    gpu, weights = torch.Generator(), torch.ones(50, requires_grad=True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: [gpu.get_state()])
    monkeypatch.setattr(torch.cuda, "set_rng_state_all", lambda states: gpu.set_state(states[0]))
    dropped = ops.recomputed(lambda rows: weights * torch.rand(50, generator=gpu), 10**9, None)
    torch.rand(1, generator=gpu)
    before = gpu.get_state()
    assert torch.equal(torch.autograd.grad(dropped.sum(), weights)[0], dropped)
    assert torch.equal(gpu.get_state(), before)


def test_recomputed_dropout_has_the_gradient_of_its_own_mask(device):
    weights = torch.ones(50, requires_grad=True, device=device)
    dropped = ops.recomputed(lambda: ops.dropout(weights, 0.5), 10**9)
    assert torch.equal(torch.autograd.grad(dropped.sum(), weights)[0], dropped)


def test_a_gpu_multiplies_in_csr_and_gets_the_values_and_gradients_of_a_cpu(monkeypatch):
    """The graph has empty rows, and rows whose columns repeat and are out of order."""
    offsets, cols = torch.tensor([0, 0, 3, 3, 5]), torch.tensor([2, 0, 2, 1, 0])
    inputs, upstream = (torch.randn(5), torch.randn(3, 4)), torch.randn(4, 4)

    def product(device):
        weights, x = (tensor.to(device).requires_grad_() for tensor in inputs)
        graph = ops.Graph(ops.graph.Pattern(offsets.to(device), cols.to(device), (4, 3)), weights)
        result = graph @ x
        gradient = graph.T @ upstream.to(device)  # what the backward pass computes, which no pretence reaches
        return [
            tensor.cpu()
            for tensor in (result, gradient, *torch.autograd.grad(result, (weights, x), upstream.to(device)))
        ]

    expected, calls, multiply = product("cpu"), [], torch.sparse.mm
    monkeypatch.setattr(torch.sparse, "mm", lambda a, b: calls.append(a.layout) or multiply(a, b))
    with PretendedGpu(), NoWaiting():
        found = product(PRETENDED)
    assert len(calls) >= 2 and set(calls) == {torch.sparse_csr}
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("is_tight", "most_mapped"), [(False, 0), (True, 65536)])
def test_an_old_glibc_gets_the_highest_threshold_that_it_takes(monkeypatch, is_tight, most_mapped):
    class OldGlibc(dict):
        def mallopt(self, parameter, value):
            if parameter == mmap_threshold and value > 32 * MIB:
                return 0
            self[parameter] = value
            return 1

    mmap_threshold, mmap_max = -3, -4
    monkeypatch.setattr(ops.memory, "_GLIBC", glibc := OldGlibc(loaded=True))
    ops.keep_freed_memory(is_tight)
    assert (glibc[mmap_threshold], glibc[mmap_max]) == (32 * MIB, most_mapped)


@pytest.mark.parametrize(
    ("model", "on_the_gpu", "on_the_host", "refusal"),
    [
        ("BPR", 0, 10**12, "items on this GPU needs"),
        ("BPR", 10**12, 0, "items needs"),
        ("EASE", 0, 10**12, None),
        ("EASE", 10**12, 0, "items needs .* every pair of items"),
    ],
)
def test_with_a_gpu_each_memory_is_checked_for_what_it_holds(
    build, monkeypatch, model, on_the_gpu, on_the_host, refusal
):
    config, data, _ = build(model, embedding_size=1) if model == "BPR" else build(model)
    config = changed(config, {"device": torch.device("cuda")})
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (on_the_gpu, 10**12))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
    monkeypatch.setattr(memory, "free_memory", lambda: on_the_host)
    if refusal is None:
        footprint.check_footprint(config, data.train.dataset)
        return
    with pytest.raises(UserError, match=refusal):
        footprint.check_footprint(config, data.train.dataset)


def test_running_out_of_memory_while_a_model_is_built_is_a_plain_error(data_path, monkeypatch):
    def fill_the_gpu(*_):
        raise torch.OutOfMemoryError

    for exhaust, message in ((fill_the_gpu, "GPU is out of"), (lambda *_: torch.empty(2**60), "machine is out of")):
        monkeypatch.setattr(VBPR, "__init__", exhaust)
        with pytest.raises(UserError, match=message):
            recbole_mm.run("VBPR", "planted", config_dict={"data_path": str(data_path)})


def test_other_processes_wait_for_a_validation_of_many_hours(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = {"ip": "127.0.0.1", "port": probe.getsockname()[1], "local_rank": 0, "offset": 0}
    waits, broadcast = [], dist.broadcast_object_list

    def noting_the_wait(objects, source, group=None):
        waits.append((group or dist.group.WORLD)._get_backend(torch.device("cpu")).options._timeout)
        broadcast(objects, source, group)

    monkeypatch.setattr(dist, "broadcast_object_list", noting_the_wait)
    devices.join(defaultdict(str, place | {"world_size": 1, "nproc": 1}))
    try:
        assert [distributed.from_first(lambda: "done") for _ in range(2)] == ["done", "done"]
    finally:
        distributed.leave()
    assert min(waits) > timedelta(days=1)


def requirements(lines):
    parsed = (Requirement(text) for line in lines if (text := line.partition("#")[0].strip()))
    return {canonicalize_name(requirement.name): requirement for requirement in parsed}


def test_the_lists_of_requirements_agree_and_all_that_they_bring_is_pinned():
    keywords = (node for node in ast.walk(ast.parse((ROOT / "setup.py").read_text())) if isinstance(node, ast.keyword))
    lists = {node.arg: ast.literal_eval(node.value) for node in keywords if "require" in node.arg}
    declared = requirements([*lists["install_requires"], *lists["extras_require"]["serve"]])
    pins, serving = (
        requirements((ROOT / name).read_text().splitlines()) for name in ("constraints.txt", "requirements-serving.txt")
    )
    assert serving == {name: declared.get(name) for name in serving}
    for name, requirement in declared.items():
        [pin] = pins[name].specifier
        assert pin.version in requirement.specifier, name
    for name in serving:
        brought = map(Requirement, metadata.requires(name) or ())
        needed = {canonicalize_name(r.name) for r in brought if r.marker is None or r.marker.evaluate({"extra": ""})}
        assert needed <= pins.keys(), name
