"""Works out the settings of a new or a resumed run, and writes nothing."""

import os
from dataclasses import replace
from typing import NamedTuple

from epg.algorithms.epg.spec import LOSSES, LifetimeSettings
from epg.algorithms.evolved.spec import EvolvedSettings
from epg.algorithms.on_policy.spec import PpoRunSettings
from epg.algorithms.protocol import LOSS_THETA
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError, blame, show
from epg.core.secrets import hide_credentials
from epg.core.settings import Settings, Table, flat_settings
from epg.parallel.batch import ParallelSettings
from epg.runs.config.files import cite_files
from epg.runs.config.layers import (
    LENGTH_KEYS,
    Config,
    config_layer,
    file_layer,
    merge,
    names_a_class,
    preset_layer,
    resolve,
    tuned_layer,
    user_path,
    with_the_loss_for,
    without,
)
from epg.runs.config.secrets import hide_secrets, refuse_missing_secrets
from epg.runs.config.sections import refuse_without_effect, without_other_losses
from epg.runs.config.settings import RunSettings
from epg.runs.folder import RunFolder
from epg.runs.thetas import reuse, shipped, theta_file
from epg.runs.thetas.reuse import OWN, advice_for, portable_loss
from epg.runs.thetas.theta_file import Theta
from epg.runs.thetas.trust import require_trust
from epg.strategies.protocol import State
from epg.tasks.registry import keys_read_by
from epg.tasks.settings import TaskSettings

CHOOSING_KEYS = (("run", "algo"), ("evolution", "strategy"), ("lifetime", "loss"))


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
def state_for_loss(settings: Settings) -> State:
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


class Layers(NamedTuple):
    """What the user gave."""

    preset: Table
    file: Table
    options: Table

    @classmethod
    def read(cls, preset: str | None, config: Config | None, options: Table) -> "Layers":
        return cls(
            {} if preset is None else preset_layer(preset),
            {} if config is None else config_layer(config),
            options,
        )

    def with_options(self, options: Table) -> "Layers":
        return self._replace(options=merge([self.options, options]))


def for_new_run(layers: Layers, trust: bool = False) -> tuple[Settings, Theta | None]:
    """Return the settings, and the theta that `--init` names."""
    source = RunSettings.read(merge(layers).get("run", {})).init
    with blame("run.init"):
        init, inherited = theta_file.load(source) if source else None, {}
    if init:  # a preset must not turn a theta into another loss, so the theta's settings win
        inherited = reuse.inherited_layer(init, merge([layers.file, layers.options]))
        layers = layers._replace(preset=without_other_losses(layers.preset, inherited))
    if loss := own_loss_for_evolved(merge(layers)):
        inherited = theta_file.learner_layer(theta_file.settings_of(loss))
    untuned = resolve([layers.preset, inherited, layers.file, layers.options])
    preset = _fitted_to(untuned[TaskSettings].env, layers.preset)
    chosen = [preset, inherited, layers.file, layers.options]
    tuned = tuned_layer(untuned[RunSettings].algo, untuned[TaskSettings].env)
    settings = _with_absolute_paths(resolve(chosen, tuned))
    if saved := init or loss:
        require_trust(saved.path, settings.table(), merge(layers), trust)
        refuse_missing_secrets(saved.path, settings.table(), can_be_set=True)
    refuse_without_effect(settings, [layers.file, layers.options])
    return settings, init


def _fitted_to(env: str, preset: Table) -> Table:
    """A preset's integrator is for the environments that have one."""
    has_one = any("integrator" in (keys_read_by(name.strip()) or ()) for name in env.split(","))
    return preset if has_one else without(preset, {"task": {"integrator": None}})


def for_resumed_run(
    layers: Layers, saved: Table, folder: RunFolder, trust: bool = False
) -> Settings:
    layers = layers._replace(preset=_fitted_to(saved["task"]["env"], layers.preset))
    if saved["run"]["init"]:
        preset = without_other_losses(layers.preset, saved)
        layers = layers._replace(preset=without(preset, theta_file.inheritable(saved)))
    # config.toml is a layer too, so that an edit to it is not silently ignored.
    on_disk = [file_layer(folder.config)] if folder.config.exists() else []
    with cite_files(given := [*on_disk, *layers]):
        settings = _resumed_with(given, saved)
    require_trust(folder.path, settings.table(), merge(layers), trust)
    return settings


def _resumed_with(layers: list[Table], saved: Table) -> Settings:
    old = resolve([saved])
    given = merge(with_the_loss_for(old[RunSettings].algo, layer) for layer in layers)
    for section, key in CHOOSING_KEYS:  # their sections would be refused first, and less clearly
        value = old.table().get(section, {}).get(key)
        if value and (other := given.get(section, {}).get(key, value)) != value:
            raise _cannot_change([f"{section}.{key} from {value!r} to {other!r}"])
    asked = _with_absolute_paths(resolve([saved, *layers]))
    return _continue(old.replacing(asked[ParallelSettings]), asked)


def _continue(saved: Settings, asked: Settings) -> Settings:
    """A resumed run may only be longer. It then keeps the schedules that it began with."""
    old, new = saved[RunSettings], asked[RunSettings]
    epochs, steps = old.schedule_length
    if all(_no_shorter(getattr(old, key), getattr(new, key)) for key in LENGTH_KEYS):
        if (new.epochs, new.total_steps) != (old.epochs, old.total_steps):
            old = replace(old, schedule_epochs=epochs, schedule_steps=steps)
        old = replace(old, epochs=new.epochs, total_steps=new.total_steps)
    if (new.schedule_epochs, new.schedule_steps) in ((0, 0), (epochs, steps)):
        new = replace(new, schedule_epochs=old.schedule_epochs, schedule_steps=old.schedule_steps)
    tables = saved.replacing(old).table(), asked.replacing(new).table()
    # A credential may be renewed.
    kept, wanted = (flat_settings(hide_secrets(each, hide_credentials)) for each in tables)
    before, after = (flat_settings(hide_secrets(each)) for each in tables)
    changes = [
        f"{key} from {show(before.get(key))} to {show(after.get(key))}"
        for key in kept | wanted
        if kept.get(key) != wanted.get(key)
    ]
    if changes:
        raise _cannot_change(changes)
    return asked.replacing(old)


def _cannot_change(changes: list[str]) -> UsageError:
    return UsageError(
        f"cannot change {', or '.join(changes)} on resume: a run can only be made longer, in "
        "the unit that it began with. To go on with other settings, start a new run with --init.",
        *(".".join(change.split()[0].split(".")[:2]) for change in changes),
    )


def _no_shorter(old: int, new: int) -> bool:
    return new >= old > 0 or new == old == 0


def _with_absolute_paths(settings: Settings) -> Settings:
    """So that config.toml repeats the run from any working directory."""
    if (section := section_with_a_loss(settings)) and not names_a_kind(section.loss):
        settings = settings.replacing(replace(section, loss=_absolute(section.loss)))
    return settings.replacing(replace(run := settings[RunSettings], init=_absolute(run.init)))


def _absolute(theta: str) -> str:
    if not theta or names_a_class(theta) or shipped.theta_named(user_path(theta)):
        return theta
    return os.path.abspath(user_path(theta))
