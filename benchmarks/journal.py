"""Rows on disk as they come, so that an interrupted run resumes."""

import json
import math
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import invcausal

Row = dict[str, Any]


class Journal:
    """A file of JSON lines. A row is reused only under the same settings and the same source."""

    def __init__(self, path: Path, settings: Row, fresh: bool = False) -> None:
        folders = Path(invcausal.__file__).parent, Path(__file__).parent
        source = b"".join(file.read_bytes() for f in folders for file in sorted(f.rglob("*.py")))
        self._path, self._run = path, settings | {"source": zlib.crc32(source)}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        text = path.read_text()
        self._entries = [] if fresh else [e for e in _entries(text) if e["run"] == self._run]
        self._opening = "\n" * (text[-1:] not in ("", "\n"))

    def row(self, table: str, labels: Row, measure: Callable[[], Row]) -> Row:
        """The labels, and the figures that were recorded for them or are measured now."""
        for entry in reversed(self._entries):
            if (entry["table"], entry["labels"]) == (table, labels):
                return labels | entry["figures"]
        figures = {k: v.item() if isinstance(v, np.generic) else v for k, v in measure().items()}
        entry = {"table": table, "labels": labels, "figures": figures, "run": self._run}
        with self._path.open("a") as file:
            file.write(self._opening + json.dumps(entry) + "\n")
        self._opening = ""
        return labels | figures


def _entries(text: str) -> Iterable[Row]:
    for line in text.splitlines():
        try:
            yield json.loads(line)
        except json.JSONDecodeError:  # cut short by the interruption
            continue


def show(rows: Iterable[Row]) -> None:
    """Print rows as they come, as Markdown tables."""
    header: list[str] = []
    for row in rows:
        if list(row) != header:
            print("\n" * bool(header) + _line(row) + "\n" + _line(["---"] * len(row)))
            header = list(row)
        print(_line(map(cell, row.values())), flush=True)


def cell(value: Any) -> str:
    """A figure to three digits."""
    if isinstance(value, float):
        return (
            "skipped" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        )
    return f"{value:,}" if type(value) is int else str(value)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
