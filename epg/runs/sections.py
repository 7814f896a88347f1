"""Which sections a run reads, given its algorithm, strategy and loss. Other keys are refused."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from epg.algorithms.epg import sections_of
from epg.algorithms.evolution import EvolutionSettings
from epg.algorithms.registry import ALGORITHMS
from epg.core.errors import UsageError, nearest
from epg.core.settings import Section, Table
from epg.learning.plan import LifetimeSettings
from epg.losses.registry import LOSSES
from epg.parallel.settings import ParallelSettings
from epg.runs.settings import RunSettings
from epg.strategies.registry import STRATEGIES
from epg.tasks.settings import TaskSettings

Sections = Sequence[type[Section]]
LOSS_SECTIONS = [section for name in LOSSES for section in sections_of(name)]


class Choice(NamedTuple):
    algo: str
    strategy: str
    loss: str | None  # None if the algorithm makes a policy

    @classmethod
    def of(cls, table: Table) -> "Choice":
        algo, evolution = RunSettings.read(table.get("run", {})).algo, table.get("evolution", {})
        strategy = EvolutionSettings.read(evolution).strategy
        if ALGORITHMS[algo].makes_a_loss:
            return cls(algo, strategy, _loss_of(table))
        if "strategy" in evolution and strategy != algo:
            raise UsageError(
                f"evolution.strategy is {strategy!r}, but {algo} is its own strategy. Leave it "
                f"out, or use --algo {strategy}."
            )
        return cls(algo, algo, None)

    def layer(self) -> Table:
        loss = {"lifetime": {"loss": self.loss}} if self.loss else {}
        return {"evolution": {"strategy": self.strategy}} | loss

    def sections(self) -> Sections:
        own = [*ALGORITHMS[self.algo].sections, STRATEGIES[self.strategy].settings]
        of_loss = sections_of(self.loss) if self.loss else ()
        return [RunSettings, TaskSettings, ParallelSettings, *own, *of_loss]

    def refuse_unread(self, table: Table) -> None:
        read = self.sections()
        for sections, owner, reader, option in self._roads_not_taken():
            for section in (each for each in sections if each not in read):
                for key in sorted(table.get(section.NAME, {}).keys() & section.keys()):
                    raise UsageError(
                        f"{section.NAME}.{key} is a setting of {owner}, and has no effect on "
                        f"{reader}. Leave it out, with any preset that sets it, or use {option}."
                    )
        known = {each.NAME: each.keys() for each in [*read, *(LOSS_SECTIONS if self.loss else ())]}
        for name, values in table.items():
            for key in values:
                if key not in known.get(name, ()):
                    raise _unknown_key(name, key, known)

    def _roads_not_taken(self) -> Iterator[tuple[Sections, str, str, str]]:
        """Sections, whose they are, what was chosen instead, and the option that chooses them."""
        for name, entry in STRATEGIES.items():
            option = f"--set evolution.strategy={name}" if self.loss else f"--algo {name}"
            yield [entry.settings], f"the {name} strategy", self.strategy, option
        if self.loss:
            for name in sorted(LOSSES):
                yield sections_of(name), f"the {name} loss", self.loss, f"--loss {name}"
            yield ALGORITHMS["es"].sections, "policy search", self.algo, "--algo es, ars, ga or cma"
        else:
            yield [*ALGORITHMS["epg"].sections, *LOSS_SECTIONS], "epg", self.algo, "--algo epg"


def is_a_setting(name: str, key: str) -> bool:
    """Of any run."""
    choices = [Choice(algo, algo, None) for algo in STRATEGIES] + [Choice("epg", "es", None)]
    every = [*LOSS_SECTIONS, *(section for choice in choices for section in choice.sections())]
    return any(name == section.NAME and key in section.keys() for section in every)  # noqa: SIM118


def without_other_losses(layer: Table, saved: Table) -> Table:
    """Leave out the sections of every loss but the one that `saved` names."""
    loss = saved.get("lifetime", {}).get("loss")
    others = {each.NAME for other in LOSSES.keys() - {loss} for each in sections_of(other)}
    return {section: values for section, values in layer.items() if section not in others}


def _loss_of(table: Table) -> str:
    """Where none is named, it is the one that the other settings call for."""
    if "loss" in table.get("lifetime", {}):
        return LifetimeSettings.read(table["lifetime"]).loss
    for loss in LOSSES:
        if any(table.get(section.NAME) for section in sections_of(loss)):
            return loss
    several_families = "," in str(table.get("task", {}).get("env"))
    return "credit" if several_families else LifetimeSettings.loss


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
    return UsageError(f"unknown setting {name!r}. {advice}")
