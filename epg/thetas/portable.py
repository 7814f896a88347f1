"""Takes the loss out of a theta, for use outside a lifetime."""

from collections.abc import Sequence

import numpy as np

from epg.algorithms.epg.spec import LifetimeSettings
from epg.config.layers import resolve
from epg.config.secrets import refuse_missing_secrets
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError
from epg.core.settings import Settings
from epg.learners.credit.spec import CreditSettings
from epg.learners.critic.theta import SIZE as CRITIC_SIZE
from epg.thetas import shipped, theta_file
from epg.thetas.archive import DamagedFileError
from epg.thetas.theta_file import Theta
from epg.thetas.trust import require_trust

OWN = "module:Name"  # as a kind of loss


def advice_for(kinds: Sequence[str]) -> str:
    commands = " or ".join(f"`epg train --loss {kind}`" for kind in kinds)
    return f"Give {'portable, or ' * ('critic' in kinds)}the path of a theta from {commands}."


def portable_loss(
    theta: Theta, kinds: Sequence[str], user: str, trust: bool = False
) -> tuple[np.ndarray, Settings]:
    """Return the loss's own numbers, and its settings. `user` takes only these `kinds` of loss."""
    name, advice = shipped.label(theta.path), advice_for(kinds)
    if not theta_file.is_a_loss(theta.meta["settings"]):
        taken = ", which --init takes" * (user == "ppo")
        raise UsageError(f"{name} is a policy{taken}, and not a loss. {advice}")
    saved = resolve([theta_file.settings_of(theta)])
    lifetime = saved[LifetimeSettings]
    if not lifetime.is_portable:
        kind = f"the {lifetime.loss} loss" + " with lifetime.gpi" * lifetime.gpi
        raise UsageError(
            f"{name} is a theta of {kind}, which is not portable: its weights are tied to the "
            f"observations and actions of {theta.meta['env'] or 'one family'}. {advice}"
        )
    if (OWN if is_custom(lifetime.loss) else lifetime.loss) not in kinds:
        raise UsageError(
            f"{name} is a theta of the {lifetime.loss} loss, which {user} cannot use. {advice}"
        )
    if is_custom(lifetime.loss):
        require_trust(theta.path, table := {"lifetime": lifetime.values()}, {}, trust)
        refuse_missing_secrets(theta.path, table)
        return theta.theta, saved
    is_credit = lifetime.loss == "credit"
    # The factor on a lifetime's step size is no part of the loss.
    vector = theta.theta[: len(theta.theta) - (is_credit and lifetime.evolve_rate)]
    if len(vector) != (saved[CreditSettings].size if is_credit else CRITIC_SIZE):
        raise DamagedFileError(
            theta.path, "its theta does not have the size that its settings need"
        )
    return vector, saved
