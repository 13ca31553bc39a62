"""The processes that torchrun starts to share a conversion. Without it there is one."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

from . import Refusal

T = TypeVar("T")

_PATIENCE = datetime.timedelta(days=7)  # a rank with few shards waits for the others' whole work


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, items: list[T]) -> list[T]:
        return items[self.rank :: self.count]

    def all_do(self, work: Callable[[], T]) -> list[T]:
        """Waits for each rank's result. If one meets bad input or a bad disk, all raise that."""
        if self.count == 1:
            return [work()]
        outcomes: list[Any] = [None] * self.count
        try:
            outcome: T | Exception = work()
        except (Refusal, OSError) as error:
            outcome = error
        dist.all_gather_object(outcomes, outcome)
        if failure := next((each for each in outcomes if isinstance(each, Exception)), None):
            raise failure
        return outcomes

    def first_does(self, work: Callable[[], T]) -> T:
        result: Any = self.all_do(lambda: work() if self.is_first else None)[0]
        return result  # type: ignore[no-any-return]


@contextlib.contextmanager
def joined() -> Iterator[Ranks]:
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield Ranks()
        return
    dist.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
