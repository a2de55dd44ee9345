"""Measure each node's work and traffic in an epoch on Ray, and project them to more nodes.

    python benchmarks/nodes.py --dataset=sports

Each model trains on one and then on two nodes of one core each, on loopback. Further words are settings,
and --model chooses one of the three models.
Work is the processor time of an epoch outside the exchanges. With W1 and W2 for one and for two nodes, n nodes are
projected to take (2 W2 - W1) + 2 (W1 - W2) / n, and to send 2 (n - 1) / n times what they add up, as a ring does.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch.distributed as dist

import recbole_mm
from recbole_mm.cli.command import parse_settings
from recbole_mm.models.multimodal import freedom, grcn, mmblend

BYTES_A_SECOND = 25e9 / 8
PROJECTED = 8, 64


class Counted:
    """Writes what each process has spent so far, at the start of each epoch."""

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.marks, self.spent = Path(config["checkpoint_dir"]), {"bytes": 0, "waiting": 0.0}
        stock = dist.distributed_c10d.all_reduce

        def all_reduce(tensor):
            start = time.thread_time()
            stock(tensor)
            self.spent["bytes"] += tensor.nbytes
            self.spent["waiting"] += time.thread_time() - start

        dist.all_reduce = all_reduce

    def start_epoch(self):
        if self.epoch > 1:
            spent = [time.thread_time() - self.spent["waiting"], self.spent["bytes"]]
            (self.marks / f"{dist.get_rank()}-{self.epoch}").write_text(json.dumps(spent))
        super().start_epoch()


class CountedMMBlend(Counted, mmblend.MMBlend):
    pass


class CountedFREEDOM(Counted, freedom.FREEDOM):
    pass


class CountedGRCN(Counted, grcn.GRCN):
    pass


def second_epoch(model, nodes, settings):
    """For each node, the seconds of its work and the bytes that it adds up with the others."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = settings | {"epochs": 3, "eval_step": 0, "nproc": nodes, "checkpoint_dir": scratch}
        recbole_mm.run(f"{__file__}:Counted{model}", config_dict=settings, ray_address="auto")
        marks = [[json.loads(Path(scratch, f"{rank}-{n}").read_text()) for n in (2, 3)] for rank in range(nodes)]
    return [(end[0] - start[0], end[1] - start[1]) for start, end in marks]


def main():
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from ray_nodes import two_nodes

    settings = {"state": "error", "second_stage": False, "max_test_users": 1000} | parse_settings(sys.argv[1:])
    print(
        "| Model | One node, s | Each of two, s | Added up, GB | Work + traffic on 8, s | On 64 |\n" + "|---" * 6 + "|"
    )
    with two_nodes(object_store_memory=2 << 30):
        for model in [settings.pop("model")] if "model" in settings else ["MMBlend", "FREEDOM", "GRCN"]:
            ((alone, _),), pair = (second_epoch(model, nodes, settings) for nodes in (1, 2))
            work, added = map(max, zip(*pair, strict=True))
            divided = min(max(2 * (alone - work), 0), alone)
            cells = [f"{alone:.1f}", " / ".join(f"{seconds:.1f}" for seconds, _ in pair), f"{added / 1e9:.2f}"]
            cells += [
                f"{alone - divided + divided / n:.1f} + {2 * (n - 1) / n * added / BYTES_A_SECOND:.1f}"
                for n in PROJECTED
            ]
            print(f"| {model} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
