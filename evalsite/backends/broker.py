"""Kombu's filesystem transport, made safe for a reader that polls while a writer writes."""

import time
import uuid
from pathlib import Path
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        folder = Path(self.transport_options["folder"])
        folder.mkdir(exist_ok=True)
        self.data_folder_in = self.data_folder_out = str(folder)

    # Messages go straight to a queue, so the exchange tables that kombu keeps in files would only grow.
    def _queue_bind(self, *binding: Any) -> None:
        pass

    def get_table(self, exchange: str) -> list[Any]:
        return []

    def _put(self, queue: str, payload: Any, **options: Any) -> None:
        # Kombu writes in place, and a worker that reads the half-written file crashes.
        draft = Path(self.data_folder_out) / f"{time.time_ns()}_{uuid.uuid4()}"
        draft.write_text(dumps(payload))
        draft.rename(f"{draft}.{queue}.msg")


class Transport(filesystem.Transport):
    Channel = Channel
