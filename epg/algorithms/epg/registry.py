"""The evolved losses by name. A new one is a folder in epg/learners, and an entry here."""

from typing import NamedTuple

from epg.core.settings import Section
from epg.learners.credit.spec import CreditSettings
from epg.learners.critic.spec import CriticSettings
from epg.learners.guided.spec import GuidedSettings, RehearsalSettings
from epg.learners.meta_critic.spec import MetaCriticSettings
from epg.learners.paper.spec import PaperSearchSettings, PaperSettings

NO_REWARD = "no reward seen, no update"  # describes test mode's row `prior`


class Entry(NamedTuple):
    summary: str
    settings: type[Section]  # its own section, which is a `SizedLoss`
    portable: bool = False  # one theta fits every environment
    more_sections: tuple[type[Section], ...] = ()
    # These two are given as module:name, since they build on the lifetime that reads this table.
    wrapper: str = ""  # of the driver, from the driver and the run's settings
    controls: str = ""  # gives further rows of test mode


LOSSES = {
    "meta-critic": Entry(
        "a family's critic and actor teach the policy (default)",
        MetaCriticSettings,
        wrapper="epg.algorithms.epg.meta_critic.driver:wrap",
        controls="epg.algorithms.epg.meta_critic.controls:teacher_controls",
    ),
    "guided": Entry(
        "critic, and a pull towards an evolved linear teacher",
        GuidedSettings,
        more_sections=(RehearsalSettings,),
        wrapper="epg.algorithms.epg.guided.driver:wrap",
        controls="epg.algorithms.epg.guided.jobs:teacher_controls",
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
        wrapper="epg.algorithms.epg.paper_search:wrap",
    ),
}
