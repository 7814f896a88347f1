"""The saved loss that `--algo ppo --loss THETA`, or `--algo evolved`, trains with."""

from epg.algorithms.epg.registry import LOSSES
from epg.algorithms.epg.spec import LifetimeSettings
from epg.algorithms.evolved.spec import EvolvedSettings
from epg.algorithms.on_policy.spec import PpoRunSettings
from epg.algorithms.protocol import LOSS_THETA
from epg.config.layers import names_a_class, user_path, with_the_loss_for
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError, blame
from epg.core.settings import Settings, Table
from epg.strategies.protocol import State
from epg.thetas import theta_file
from epg.thetas.portable import OWN, advice_for, portable_loss
from epg.thetas.theta_file import Theta


def names_a_kind(source: str) -> bool:
    """Of loss, as `--loss` does for epg. A user's own folder of that name wins."""
    return source in LOSSES and not user_path(source).exists()


def section_with_a_loss(settings: Settings) -> PpoRunSettings | EvolvedSettings | None:
    return settings.get(PpoRunSettings) or settings.get(EvolvedSettings)


@blame("evolved.loss", "lifetime.loss")
def own_loss_for_evolved(asked: Table) -> Theta | None:
    """The theta that `--algo evolved` is given, if it is one of a user's class."""
    if asked.get("run", {}).get("algo") != "evolved":
        return None
    source = EvolvedSettings.read(with_the_loss_for("evolved", asked).get("evolved", {})).loss
    if not source or names_a_class(source) or names_a_kind(source):
        return None
    saved = (theta := theta_file.load(source)).meta["settings"]
    return theta if theta_file.is_a_loss(saved) and is_custom(saved["lifetime"]["loss"]) else None


@blame("ppo.loss", "evolved.loss", "lifetime.loss")
def state_for(settings: Settings) -> State:
    """It joins a new run's state, so a resume does not need the file."""
    section = section_with_a_loss(settings)
    if not section or (isinstance(section, PpoRunSettings) and not section.loss):
        return {}
    if lifetime := settings.get(LifetimeSettings):  # a user's class
        is_unevolved = section.loss == lifetime.loss
        return {} if is_unevolved else {LOSS_THETA: theta_file.load(section.loss).theta}
    kinds = ["credit"] if isinstance(section, PpoRunSettings) else ["critic", OWN]
    if names_a_kind(section.loss) or not section.loss:
        raise UsageError(
            f"{section.NAME} takes a loss that is evolved already, not {section.loss!r}. "
            + advice_for(kinds)
        )
    return {LOSS_THETA: portable_loss(theta_file.load(section.loss), kinds, section.NAME)[0]}
