"""`metrics.jsonl`, one line for each logged step, and the same figures for TensorBoard."""

import json
import time
from typing import Self

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from ifr_jax.runs.folder import Run

_FILE, _BOARD = "metrics.jsonl", "tensorboard"
_WRITING_SHARE = 0.01  # the file is rewritten whole, so a long one is written less often


def read_metrics(run: Run) -> list[dict[str, float]]:
    path = run.path / _FILE
    with run.reading(_FILE):
        return [json.loads(line) for line in path.read_text().splitlines() if line.strip()] if path.exists() else []


class MetricsLog:
    """Drops what was logged after step `start`, since a resumed run takes those steps again."""

    def __init__(self, run: Run, start: int) -> None:
        self._run = run
        self._lines = [json.dumps(row) + "\n" for row in read_metrics(run) if row["step"] <= start]
        self._next_write = 0.0
        with run.writing(_BOARD):
            (run.path / _BOARD).mkdir(exist_ok=True)
            # SummaryWriter would write from a thread, and block for ever once a full disk has ended that.
            self._board = EventsWriter(str(run.path / _BOARD / "events"))
            self._board.write_event(Event(step=start + 1, session_log=SessionLog(status=SessionLog.START)))

    def add(self, step: int, figures: dict[str, float]) -> None:
        self._lines.append(json.dumps({"step": step, **figures}) + "\n")
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in figures.items()])
        with self._run.writing(_BOARD):
            self._board.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        if time.monotonic() >= self._next_write:
            self.flush()

    def flush(self) -> None:
        began = time.monotonic()
        self._run.write(_FILE, "".join(self._lines))
        with self._run.writing(_BOARD):
            self._board.flush()
        self._next_write = began + (time.monotonic() - began) / _WRITING_SHARE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()
        self._board.close()
