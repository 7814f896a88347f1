"""Refuses a setting that a user gives, where other settings leave it without any effect."""

from collections.abc import Iterable, Iterator
from typing import Any

from epg.config.migration import is_stored
from epg.config.sections import refuse_for_a_learner, refuse_ppo_keys
from epg.core.errors import UsageError
from epg.core.settings import Settings, Table, flat_settings


def refuse_without_effect(settings: Settings, given: Iterable[Table]) -> None:
    """A run's own config.toml has every setting, and so asks for none of them."""
    asked = {key for layer in given if not is_stored(layer) for key in flat_settings(layer)}
    refuse_ppo_keys(settings, asked)
    refuse_for_a_learner(settings, asked)
    for circumstance, keys in _idle_keys(flat_settings(settings.table())):
        for key in sorted(asked.intersection(keys)):
            raise UsageError(f"{key} has no effect {circumstance}. Leave it out.", key)


def _idle_keys(values: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    get, algo = values.get, values["run.algo"]
    is_linear = get("on_policy.baseline") == "linear"
    has_a_critic = "sampling.streams" in values and not is_linear and algo != "dqn"
    if not get("policy.normalise") and get("policy.clip"):
        yield "without policy.normalise", ["policy.clip"]
    if not (get("policy.hidden") or has_a_critic) and get("policy.activation") != "tanh":
        yield "without policy.hidden", ["policy.activation"]
    if is_linear:
        yield "on a linear baseline", ["ppo.value_weight", *["update.minibatch"] * (algo != "ppo")]
        yield "on trpo with a linear baseline", ["update.max_gradient_norm"] * (algo == "trpo")
    if get("update.final_rate_factor") == get("ppo.final_clip_factor", 1) == 1:
        yield "while update.final_rate_factor is 1", ["update.decay_span"]
    if get("es.final_rate_factor") == 1:
        yield "while es.final_rate_factor is 1", ["es.decay_span"]
    if not get("es.mirrored") and get("es.ranks") != "centred":
        yield "without es.mirrored", ["es.ranks"]
    for name in ("ppo_share", "exploration"):
        if get(f"{name}.start") == get(f"{name}.end"):
            yield f"while {name}.start equals {name}.end", [f"{name}.span"]
    if get("td3.target_noise") == 0:
        yield "while td3.target_noise is 0", ["td3.target_noise_clip"]
    if get("rehearsal.generations") == 0:
        keys = ("sigma", "learning_rate", "l2", "alive_bonus", "overlap")
        yield "while rehearsal.generations is 0", [f"rehearsal.{key}" for key in keys]
    if get("meta_critic.evolve") is False:
        of_es = [key for key in values if key.startswith("es.")]
        yield "without meta_critic.evolve", ["meta_critic.generations", *of_es]
    if get("guided.gates") == 0:
        yield "while guided.gates is 0", ["guided.window"]
    if get("paper_search.shorten") == 1:
        yield "while paper_search.shorten is 1", ["paper_search.span"]
    if get("paper.rewards") is False:
        yield "without paper.rewards", ["paper.scale_rewards"]
    if algo == "evolved" and "lifetime.loss" in values:
        yield "on evolved", ["lifetime.updates", "lifetime.final_episodes", "ppo_share.start"]
        yield "on evolved", ["lifetime.envs"]
        of_the_critic = ["evolved.steps", "evolved.rounds", "evolved.history", "evolved.width"]
        yield "under a loss of your own", [*of_the_critic, "policy.hidden"]
    if algo != "epg":
        yield f"on {algo}", ["parallel.vmap"]
    if get("run.init"):
        yield "with --init", ["critic.start", "paper_search.start"]
