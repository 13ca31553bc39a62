"""The hidden folder in which a checkpoint grows, until one rename makes it the output."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from . import Refusal
from .ranks import Ranks


def check_free(output: Path) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise Refusal(f"{output} already exists, and is not an empty folder")
    if os.path.ismount(output.resolve()) or output.resolve() == Path.cwd():
        raise Refusal(f"{output} is a mount point or the current folder. Name a new folder inside it")


@contextlib.contextmanager
def staged(output: Path, job: str, ranks: Ranks, resumable: bool) -> Iterator[Path]:
    """Gives a folder to work in, whose subfolder `model` becomes `output` if the work ends well.

    The folder outlives an interruption or a full disk, for a later run of the same `job`.
    """
    output = output.resolve()
    root = output.with_name(f".{output.name}.partial")
    lock = filelock.FileLock(root / "lock", blocking=False)

    def begin() -> str:
        check_free(output)
        root.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise Refusal(f"another run is writing {output}") from None
        for other in root.iterdir():
            if other.is_dir() and other.name != job:
                shutil.rmtree(other)
        (root / job / "model").mkdir(parents=True, exist_ok=True)
        return job

    work = root / ranks.first_does(begin)
    is_worth_keeping = resumable
    try:
        yield work
        ranks.first_does(lambda: (work / "model").rename(output))
        is_worth_keeping = False
    except Refusal:
        is_worth_keeping = False
        raise
    finally:
        if ranks.is_first and not is_worth_keeping:
            shutil.rmtree(work)
            lock.release()
            shutil.rmtree(root)
        lock.release()
