"""`metrics.jsonl`, one line for each logged step, and the same figures for TensorBoard."""

import contextlib
import io
import json
import time
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ifr_jax.runs.folder import Run

_FILE, _BOARD = "metrics.jsonl", "tensorboard"
_WRITING_SHARE = 0.01  # the file is rewritten whole, so a long one is written less often


def read_metrics(run: Run) -> list[dict[str, float]]:
    """Without any line that was cut or garbled: the log must not stand in the way of the run."""
    with run.reading(_FILE):
        lines = (run.path / _FILE).read_bytes().splitlines() if run.has(_FILE) else []
    rows = []
    for line in lines:
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict) and isinstance(row.get("step"), int)]


class MetricsLog:
    """Drops what was logged after step `start`, since a resumed run takes those steps again."""

    def __init__(self, run: Run, start: int) -> None:
        self._run = run
        self._lines = [json.dumps(row) + "\n" for row in read_metrics(run) if row["step"] <= start]
        self._next_write, self._unwritten = 0.0, False
        # TensorBoard's own writer has a thread, which blocks for ever once a full disk has ended it.
        self._events, self._board = io.BytesIO(), run.path / _BOARD / f"events.out.tfevents.{time.time():.6f}"
        self._record(file_version="brain.Event:2")
        self._record(step=start + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, figures: dict[str, float]) -> None:
        self._lines.append(json.dumps({"step": step, **figures}) + "\n")
        values = [Summary.Value(tag=name, simple_value=value) for name, value in figures.items()]
        self._record(step=step, summary=Summary(value=values))
        if time.monotonic() >= self._next_write:
            self.flush()

    def flush(self) -> None:
        if not self._unwritten:  # a bucket takes only about one write a second to a name
            return
        began = time.monotonic()
        self._run.write(_FILE, "".join(self._lines))
        with self._run.writing(_BOARD):
            self._board.parent.mkdir(exist_ok=True)
            with self._board.open("wb" if self._run.remote else "ab") as file:  # object stores cannot append
                file.write(self._events.getvalue())
        if not self._run.remote:
            self._events = io.BytesIO()
        self._next_write, self._unwritten = began + (time.monotonic() - began) / _WRITING_SHARE, False

    def _record(self, **fields: Any) -> None:
        RecordWriter(self._events).write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._unwritten = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()
