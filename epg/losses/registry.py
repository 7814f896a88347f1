"""The evolved losses by name."""

from typing import NamedTuple

from epg.losses.paper_recipe import PaperSettings


class Entry(NamedTuple):
    summary: str
    settings: type[PaperSettings]


LOSSES = {
    "paper": Entry(
        "temporal convolutions and a memory unit (Houthooft et al. 2018)", PaperSettings
    ),
}
