"""`cohort.csv`: one row per study."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from ...imaging.errors import InputError
from ..options import inputs_of
from ..output import write_csv
from .manifest import Job

FIRST_COLUMNS = ("id", "command", "status", "folder", "message")

# A manifest's paths are all absolute. One runs to the colon that starts its fault, or to the end.
ANY_PATH = re.compile(r"""(?<![^\s=('"])(/|[A-Za-z]:\\|\\\\)\S.*?(?=: |$)""")


def without_paths(message: str, job: Job) -> str:
    """Call each input by its column, because files and their folders are often named after the patient."""
    spellings: dict[str, str] = {}
    for name, source in inputs_of(job.options) if job.options else ():
        for path in (source, re.sub(r"(:[^:/\\]*)+$", "", source)):
            spellings = dict.fromkeys((path, str(Path(path))), name) | spellings
            message = message.replace(f" {Path(path).name}:NAME", " FILE:NAME")
    for path in sorted(spellings, key=len, reverse=True):
        message = re.sub(rf"{re.escape(path)}(?!\w)([/\\].*?(?=: |$))?", spellings[path], message)
    return ANY_PATH.sub("a file", message)


class CohortTable:
    """Each study's state: waiting, done or failed. The file is whole at every moment."""

    def __init__(self, out: Path, jobs: list[Job]) -> None:
        self.path = out / "cohort.csv"
        if self.path.exists() and not self.path.read_bytes().startswith(",".join(FIRST_COLUMNS).encode()):
            raise InputError(f"{self.path}: is not a cohort's table and would be lost; choose another --out")
        self.rows: dict[str, dict[str, Any]] = {
            job.id: dict(zip(FIRST_COLUMNS, (job.id, job.command, "waiting", "", ""), strict=True))
            for job in jobs
        }

    def finish(self, job: Job, summary: dict[str, Any]) -> None:
        facts = {
            name: value
            for name, value in summary.items()
            if (isinstance(value, int | float) or name == "mbf_unit") and name != "format_version"
        }
        self.rows[job.id] |= {"status": "done", "folder": job.folder, "message": summary["finding"], **facts}

    def fail(self, job: Job, message: str) -> None:
        self.rows[job.id] |= {"status": "failed", "message": without_paths(message, job)}

    def with_status(self, status: str) -> list[dict[str, Any]]:
        return [row for row in self.rows.values() if row["status"] == status]

    def write(self) -> None:
        # As objects, so that a gap in a column does not turn its whole numbers into rounded floats.
        write_csv(self.path, pd.DataFrame(self.rows.values(), dtype=object))
