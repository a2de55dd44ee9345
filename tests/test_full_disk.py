"""A full disk ends a run with one error that names the path."""

import errno
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import recbole_mm
from recbole_mm.cli import main
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.training import logs


def train(data_path):
    return main(["--model=BPR", "--dataset=planted", f"--data_path={data_path}", "--epochs=2", "--output_dir=run"])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a file to which every write fails")
def test_a_log_that_cannot_be_written_costs_one_line(data_path, monkeypatch, capsys):
    write_to = logs.RunLog.write_to
    monkeypatch.setattr(logs.RunLog, "write_to", lambda log, path: write_to(log, Path("/dev/full")))
    assert train(data_path) == 0
    said = capsys.readouterr().err
    assert "Traceback" not in said and said.count("is cut short") == 1


def test_curves_that_cannot_be_written_end_the_run_with_their_path(data_path, monkeypatch, capsys):
    def fail(writer, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(logs.RecordWriter, "write", fail)
    assert train(data_path) == 1
    said = capsys.readouterr().err
    assert "Traceback" not in said and f"error: {Path('run/tensorboard/events')}" in said


def test_tensorboard_reads_the_curves(data_path):
    result = recbole_mm.run("BPR", "planted", config_dict={"data_path": str(data_path), "epochs": 2})
    events = EventAccumulator(str(RunFolder(result["output_dir"]).tensorboard)).Reload().Scalars("valid/recall@20")
    expected = {epoch["epoch"]: epoch["valid_score"] for epoch in result["epochs"]}
    assert {event.step: event.value for event in events} == pytest.approx(expected)
