"""Taking a folder for a run."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from recbole_mm.config.layers import RunConfig
from recbole_mm.errors import OutOfMemory, UserError, shell_word
from recbole_mm.io.run_folder import RunFolder, fresh_folder, is_unused, locked


def check_unused(path: str | Path | None, resume: bool) -> None:
    if not (resume or path is None or is_unused(Path(path))):
        raise UserError(f"{path} is not empty. Name another output_dir, or go on with that run with --resume={path}.")


@contextmanager
def claimed(config: RunConfig, output_dir: str | Path | None, resume: bool) -> Iterator[RunFolder]:
    """The run's folder, for this process alone. An interruption gains a note on how to go on."""
    folder = RunFolder(
        output_dir or fresh_folder(config["checkpoint_dir"], f"{config['model']}-{Path(config['data_path']).name}")
    )
    with locked(folder.path):
        check_unused(folder.path, resume)
        try:
            yield folder
        except torch.OutOfMemoryError as error:
            raise OutOfMemory(
                "The GPU is out of memory. Lower eval_batch_size or embedding_size, or set use_gpu=false."
            ) from error
        except UserError:
            if not output_dir and is_unused(folder.path):
                shutil.rmtree(folder.path, ignore_errors=True)
            raise
        except (KeyboardInterrupt, OSError) as error:
            if not is_unused(folder.path):
                error.add_note(f"The run can go on with --resume={shell_word(folder.path)}")
            raise
