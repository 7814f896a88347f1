"""The [parallel] section: how jobs reach workers. Only `vmap` changes any bit of a result."""

from dataclasses import dataclass
from typing import ClassVar

from epg.core.settings import Section, setting


@dataclass(frozen=True)
class ParallelSettings(Section):
    NAME: ClassVar[str] = "parallel"

    mode: str = setting("scatter", choices=("scatter", "queue"))
    retries: int = setting(2, least=0, most=100)
    timeout_s: float = setting(0.0, least=0)  # 0 leaves it to `Timeouts`
    vmap: int = setting(0, least=0, most=10**6)  # 0 is all on a GPU, and none without one
