"""The saved loss that `--algo ppo --loss THETA`, or `--algo evolved`, trains with."""

from epg.algorithms.epg.losses.registry import LOSSES
from epg.algorithms.evolved.spec import EvolvedSettings
from epg.algorithms.on_policy.spec import PpoRunSettings
from epg.algorithms.protocol import LOSS_THETA
from epg.config.layers import user_path
from epg.core.errors import UsageError, blame
from epg.core.settings import Settings
from epg.strategies.protocol import State
from epg.thetas import theta_file
from epg.thetas.portable import advice_for, portable_loss


def names_a_kind(source: str) -> bool:
    """Of loss, as `--loss` does for epg. A user's own folder of that name wins."""
    return source in LOSSES and not user_path(source).exists()


def section_with_a_loss(settings: Settings) -> PpoRunSettings | EvolvedSettings | None:
    return settings.get(PpoRunSettings) or settings.get(EvolvedSettings)


@blame("ppo.loss", "evolved.loss", "lifetime.loss")
def state_for(settings: Settings) -> State:
    """It joins a new run's state, so a resume does not need the file."""
    section = section_with_a_loss(settings)
    if not section or (isinstance(section, PpoRunSettings) and not section.loss):
        return {}
    kinds = ["credit" if isinstance(section, PpoRunSettings) else "critic"]
    if names_a_kind(section.loss) or not section.loss:
        raise UsageError(
            f"{section.NAME} takes a loss that is evolved already, not {section.loss!r}. "
            + advice_for(kinds)
        )
    return {LOSS_THETA: portable_loss(theta_file.load(section.loss), kinds, section.NAME)[0]}
