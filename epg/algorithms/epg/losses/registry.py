"""The evolved losses by name. A new one is a folder beside this file, and an entry here."""

from typing import NamedTuple

from epg.algorithms.epg.losses.credit.spec import CreditSettings
from epg.algorithms.epg.losses.critic.spec import CriticSettings
from epg.algorithms.epg.losses.guided.spec import GuidedSettings, RehearsalSettings
from epg.algorithms.epg.losses.paper.spec import PaperSearchSettings, PaperSettings
from epg.core.settings import Section


class Entry(NamedTuple):
    summary: str
    settings: type[Section]  # its section has its name, and is a `SizedLoss`
    portable: bool = False  # one theta fits every environment
    more_sections: tuple[type[Section], ...] = ()
    # These two are given as module:name, since they build on the lifetime that reads this table.
    wrapper: str = ""  # of the driver, from the driver and the run's settings
    controls: str = ""  # gives further rows of test mode


LOSSES = {
    "guided": Entry(
        "critic, and a pull towards an evolved teacher (default)",
        GuidedSettings,
        more_sections=(RehearsalSettings,),
        wrapper="epg.algorithms.epg.losses.guided.driver:wrap",
        controls="epg.algorithms.epg.losses.guided.jobs:teacher_controls",
    ),
    "critic": Entry(
        "learns from the lifetime's whole history; one theta fits any env",
        CriticSettings,
        portable=True,
    ),
    "credit": Entry(
        "PPO with an evolved advantage; one theta fits any env", CreditSettings, portable=True
    ),
    "paper": Entry(
        "temporal convolutions and a memory unit (Houthooft et al. 2018)",
        PaperSettings,
        more_sections=(PaperSearchSettings,),
        wrapper="epg.algorithms.epg.losses.paper.search:wrap",
    ),
}
