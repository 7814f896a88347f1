"""Which sections a run reads, given its algorithm, strategy and loss. Other keys are refused."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from epg.algorithms.epg.builder import deployed_spec, sections_of
from epg.algorithms.epg.spec import LOSSES, LifetimeSettings, PpoShareSettings
from epg.algorithms.evolution.driver import EvolutionSettings
from epg.algorithms.registry import ALGORITHMS
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError, blame, nearest, show, unknown
from epg.core.settings import Section, Settings, Table, flat_settings, no_effect
from epg.learners.critic.spec import CriticSettings
from epg.learners.guided.spec import GuidedSettings
from epg.parallel.batch import ParallelSettings
from epg.rl.settings import PpoSettings
from epg.runs.config.settings import RunSettings
from epg.runs.upgrade import is_stored
from epg.strategies.registry import STRATEGIES
from epg.tasks.settings import TaskSettings

Sections = Sequence[type[Section]]
LOSS_SECTIONS = [section for name in LOSSES for section in sections_of(name)]
EVERY_SECTION: Sections = [
    *(RunSettings, TaskSettings, ParallelSettings, *LOSS_SECTIONS),
    *(section for entry in ALGORITHMS.values() for section in entry.sections),
    *(entry.settings for entry in STRATEGIES.values()),
]
# The keys of a lifetime that is built on PPO's update, with their defaults. `critic` reads none.
PPO_KEYS = flat_settings(Settings([PpoSettings(), PpoShareSettings()]).table()) | {
    f"lifetime.{key}": getattr(LifetimeSettings, key)
    for key in (
        *("pooled", "minibatch", "passes", "learning_rate"),
        *("gpi", "evolve_rate", "scale_rewards", "unit_free"),
    )
}

ONE_FAMILY_OPTIONS = [f"--loss {name}" for name, entry in LOSSES.items() if not entry.portable]
GUIDED_TUNING = {"run", "critic", "guided", "rehearsal"}  # sections of a family's tuning


class Choice(NamedTuple):
    algo: str
    strategy: str | None  # None if the algorithm follows gradients
    loss: str | None  # None if the algorithm makes a policy
    base: str | None = None  # the loss under a teacher
    own_learner: bool = False  # `evolved` trains with a user's class, as a lifetime would

    @classmethod
    def of(cls, table: Table) -> "Choice":
        algo, evolution = RunSettings.read(table.get("run", {})).algo, table.get("evolution", {})
        if EvolutionSettings not in ALGORITHMS[algo].sections:
            is_own = algo == "evolved" and is_custom(str(table.get("lifetime", {}).get("loss")))
            return cls(algo, None, None, own_learner=is_own)
        if ALGORITHMS[algo].kind == "loss":
            strategy = EvolutionSettings.read(evolution).strategy
            loss = _loss_of(table)
            base = GuidedSettings.read(table.get("guided", {})).base if loss == "guided" else None
            return cls(algo, strategy, loss, "critic" if loss == "meta-critic" else base)
        if (strategy := str(evolution.get("strategy", algo))) != algo and not is_custom(strategy):
            other = f"use --algo {strategy}" if strategy in STRATEGIES else "give a module:Name"
            raise UsageError(
                f"evolution.strategy is {show(strategy)}, but {algo} is its own strategy. Leave it "
                f"out, or {other}.",
                "evolution.strategy",
            )
        return cls(algo, strategy, None)

    @property
    def has_a_critic(self) -> bool:
        return "critic" in (self.loss, self.base)

    def layer(self) -> Table:
        loss = {"lifetime": {"loss": self.loss}} if self.loss else {}
        return ({"evolution": {"strategy": self.strategy}} if self.strategy else {}) | loss

    def fitting_part(self, tuned: Table) -> Table:
        """Of a family's tuned settings. Some are for `guided` on `critic` alone."""
        if self.loss and (self.loss, self.base) != ("guided", "critic"):
            tuned = {name: tuned[name] for name in tuned.keys() - GUIDED_TUNING}
        return without_ppo_keys(tuned) if self.has_a_critic else tuned

    def sections(self) -> Sections:
        of_strategy = [STRATEGIES[self.strategy].settings] if self.strategy in STRATEGIES else []
        of_loss = sections_of(self.loss) if self.loss else ()
        of_base = [CriticSettings] if self.base == "critic" else []
        sections = [*ALGORITHMS[self.algo].sections, *of_strategy, *of_loss, *of_base]
        sections += [LifetimeSettings, PpoSettings, PpoShareSettings] * self.own_learner
        return [RunSettings, TaskSettings, ParallelSettings, *sections]

    def refuse_unread(self, table: Table) -> None:
        read = self.sections()
        given = [(name, key) for name, values in table.items() for key in values]
        unread = [each for each in given if not _is_among(read, *each)]
        for name, key in unread:
            if elsewhere := self._home_of(name, key):
                owner, reader, option = elsewhere
                if (name, key) == ("lifetime", "loss"):
                    option = "--loss with --algo epg, ppo or evolved"
                has_a_twin = not self.strategy and _is_among(read, self.algo, key)
                advice = f"Leave it out, with any preset that sets it, or use {option}."
                if _has_several_families(table) and option in ONE_FAMILY_OPTIONS:
                    advice = f"Leave it out, or give --env one family, with {option}."
                raise UsageError(
                    f"{name}.{key} is a setting of {owner}, and has no effect on {reader}. "
                    + (f"Did you mean '{self.algo}.{key}'?" if has_a_twin else advice),
                    f"{name}.{key}",
                )
        known = {each.NAME: each.keys() for each in read}
        for name, key in unread:
            if self.loss:  # the section of a loss that has yet to be chosen
                known |= {each.NAME: each.keys() for each in LOSS_SECTIONS if name == each.NAME}
            raise _unknown_key(name, key, known)

    def _home_of(self, name: str, key: str) -> tuple[str, str, str] | None:
        """Whose setting it is, what was chosen instead, and the option that would choose that."""
        for strategy, entry in STRATEGIES.items():
            if _is_among([entry.settings], name, key):
                option = (
                    f"--set evolution.strategy={strategy}" if self.loss else f"--algo {strategy}"
                )
                return f"the {strategy} strategy", self.strategy or self.algo, option
        for loss in sorted(LOSSES):
            if _is_among(sections_of(loss), name, key):
                if self.loss:
                    reader = f"{self.loss} on credit" if self.base == "credit" else self.loss
                    return f"the {loss} loss", reader, f"--loss {loss}"
                return "epg", self.algo, "--algo epg"
        owners = [
            algo for algo, entry in ALGORITHMS.items() if _is_among(entry.sections, name, key)
        ]
        if not owners:
            return None
        searches = [algo for algo in owners if algo in STRATEGIES]
        named = ["policy search" if algo in searches else algo for algo in owners]
        return (
            _join_words(list(dict.fromkeys(named)), "and"),
            self.algo,
            f"--algo {_join_words(owners, 'or')}",
        )


def is_a_setting(name: str, key: str) -> bool:
    """Of any run."""
    return _is_among(EVERY_SECTION, name, key)


def _is_among(sections: Sections, name: str, key: str) -> bool:
    return any(name == section.NAME and key in section.keys() for section in sections)  # noqa: SIM118


def _join_words(names: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def without_other_losses(layer: Table, saved: Table) -> Table:
    """Leave out the sections of every loss but the one that `saved` names."""
    loss = saved.get("lifetime", {}).get("loss")
    others = {each.NAME for other in LOSSES.keys() - {loss} for each in sections_of(other)}
    if "critic" in saved:
        layer, others = without_ppo_keys(layer), others - {"critic"}
    return {section: values for section, values in layer.items() if section not in others}


def _loss_of(table: Table) -> str:
    """The default, `meta-critic`, is for one family."""
    lifetime = table.get("lifetime", {})
    if not _has_several_families(table):
        return LifetimeSettings.read(lifetime).loss
    if (loss := str(lifetime.get("loss", "critic"))) not in LOSSES and not is_custom(loss):
        with blame("lifetime.loss"):
            raise unknown("lifetime.loss", loss, [x for x in LOSSES if LOSSES[x].portable])
    return loss


def _has_several_families(table: Table) -> bool:
    return "," in str(table.get("task", {}).get("env"))


def without_ppo_keys(layer: Table) -> Table:
    return {
        name: {key: value for key, value in values.items() if f"{name}.{key}" not in PPO_KEYS}
        for name, values in layer.items()
    }


def refuse_without_effect(settings: Settings, given: Iterable[Table]) -> None:
    """Of what the user has `given`. A run's own config.toml has every key, and asks for none."""
    asked = {key for layer in given if not is_stored(layer) for key in flat_settings(layer)}
    refuse_ppo_keys(settings, asked)
    if LifetimeSettings in settings and deployed_spec(settings).has_own_learner:
        for key in (key for key in [*PPO_KEYS, "lifetime.hidden"] if key in asked):
            whole = f"on {settings[LifetimeSettings].loss}, which is a whole learner"
            raise no_effect(key, whole, ". Its constructor takes lifetime.loss_kwargs")
    values = flat_settings(settings.table())
    for circumstance, keys in (each for section in settings for each in section.idle(values)):
        for key in sorted(asked.intersection(keys)):
            raise no_effect(key, circumstance)


def refuse_ppo_keys(settings: Settings, asked: Collection[str] = ()) -> None:
    """Under the critic loss. Stored settings have them all, so a default passes unless `asked`."""
    if CriticSettings not in settings:
        return
    values = flat_settings(settings.table())
    cure = "--set guided.base=credit" if GuidedSettings in settings else "--loss credit"
    if values["lifetime.envs"] > 1:
        raise UsageError(
            f"the critic loss takes one environment. Leave lifetime.envs out, or use {cure}.",
            "lifetime.envs",
        )
    for key, default in PPO_KEYS.items():
        if key in asked or values[key] != default:
            advice = f", or evolve a loss that builds on PPO's update, with {cure}"
            raise no_effect(key, "under the critic loss", advice)


def _unknown_key(section: str, key: str, keys_by_section: Mapping[str, list[str]]) -> UsageError:
    """The section or the key may be misspelt, or the key may belong to another section."""
    name = f"{section}.{key}" if section else key
    meant = nearest(section, keys_by_section) or ""
    homes = [home for home, keys in keys_by_section.items() if key in keys]
    every_key = [known for keys in keys_by_section.values() for known in keys]
    if homes and meant not in homes:
        advice = "Did you mean " + " or ".join(f"'{home}.{key}'" for home in homes) + "?"
    elif match := nearest(key, keys_by_section.get(meant, ())):
        advice = f"Did you mean '{meant}.{match}'?"
    elif match := nearest(key, every_key):
        home = next(home for home, keys in keys_by_section.items() if match in keys)
        advice = f"Did you mean '{home}.{match}'?"
    elif meant:
        advice = f"The keys of [{meant}] are: {', '.join(keys_by_section[meant])}."
    else:
        advice = f"The sections are: {', '.join(keys_by_section)}."
    return UsageError(f"unknown setting {name!r}. {advice}", name)
