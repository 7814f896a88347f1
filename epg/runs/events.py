"""TensorBoard events. The usual writer has a thread, which a full disk kills unseen."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from epg.algorithms.driver import Metrics
from epg.core.importing import seemingly_missing
from epg.runs.archive import writing


class Events:
    """One file, which takes the place of any earlier ones once it has all of `rows`."""

    def __init__(self, folder: Path, rows: Sequence[Metrics]) -> None:
        # Only rank 0 pays for the import, and not the two seconds more for an installed torch.
        with seemingly_missing("torch"):  # tensorboardX wants it for type annotations alone
            from tensorboardX.event_file_writer import EventsWriter

        self._folder, earlier = folder, set(_files(folder))
        try:
            with writing(folder):
                self._writer = EventsWriter(str(folder.absolute() / "events"), f".{time.time_ns()}")
                # This tells a TensorBoard that is running to forget the steps that it has read.
                self._write(step=0, session_log={"status": "START"})
            self.add(rows)
        except BaseException:
            for file in _files(folder) - earlier:
                file.unlink()
            raise
        for file in earlier:
            file.unlink()

    def add(self, rows: Sequence[Metrics]) -> None:
        with writing(self._folder):
            for row in rows:
                values = [
                    {"tag": name, "simple_value": value}
                    for name, value in row.items()
                    if name != "epoch" and math.isfinite(value)
                ]
                self._write(step=int(row["epoch"]), summary={"value": values})
            self._writer.flush()

    def close(self) -> None:
        with suppress(OSError):  # `add` has reported it
            self._writer.close()

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write_event(Event(wall_time=time.time(), **fields))


def _files(folder: Path) -> set[Path]:
    return set(folder.glob("events.out.tfevents.*"))
