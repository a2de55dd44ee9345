"""Run the CUDA tests, and then time every model on the GPU, on generated data of Amazon Sports' size.

    python benchmarks/gpu.py

It reads no dataset and needs no network. The project must be installed with its extra `dev`, on a CUDA build of torch.
`--rehearse` runs the timing alone, on small data and on whatever device there is.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import shapes
import torch

import recbole_mm
from recbole_mm.config.registry import model_class
from recbole_mm.io.files import read_json
from recbole_mm.io.shipped import shipped_models

ROOT = Path(__file__).resolve().parents[1]


def time_models(shape):
    print("| Model | Build, s | Epoch, s | Validation, s | GPU, GB |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RECBOLE_MM_CACHE"] = scratch
        shapes.write(shape, Path(scratch), None)
        for name in (name for name in shipped_models() if not model_class(name).has_closed_form()):
            if model_class(name).is_sequential:  # the shapes have no order
                continue
            dataset = f"{shape}_odd" if model_class(name).is_cross_domain else shape
            settings = {"data_path": scratch, "epochs": 2, "state": "error", "show_progress": False}
            result = recbole_mm.run(name, dataset, config_dict=settings, output_dir=Path(scratch, name))
            seconds, memory = result["seconds"], read_json(Path(scratch, name, "memory.json")).get("gpu", 0) / 1e9
            numbers = seconds["build"], seconds["train_epochs"][-1], seconds["valid_epochs"][-1], memory
            print(f"| {name} | {' | '.join(f'{number:.2f}' for number in numbers)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    if parser.parse_args().rehearse:
        return time_models("small")
    if not torch.cuda.is_available():
        return "torch finds no GPU."
    chosen = "cuda or test_a_gpu_gives_the_scores_of_the_cpu"
    status = subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "4", "-k", chosen], cwd=ROOT).returncode
    print(torch.cuda.get_device_name())
    time_models("drawn-sports")
    return status


if __name__ == "__main__":
    sys.exit(main())
