"""How a test and the agents in another process see each other: through files."""

import os
import time
from pathlib import Path


class Diary:
    def __init__(self, folder):
        self.folder = str(folder)
        self._path = Path(folder) / "diary"

    def note(self, entry):
        with self._path.open("a") as file:
            file.write(f"{os.getpid()} {entry}\n")

    def entries(self, by=None):
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        pairs = (line.split(" ", 1) for line in lines)
        return [entry for pid, entry in pairs if by is None or int(pid) == by.pid]

    def open(self, gate):
        (Path(self.folder) / f"gate-{gate}").touch()

    def is_open(self, gate):
        return (Path(self.folder) / f"gate-{gate}").exists()

    def wait_for(self, gate):
        while not self.is_open(gate):
            time.sleep(0.01)
