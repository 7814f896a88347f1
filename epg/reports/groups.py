"""Groups the runs that differ only in their seed, and names each group by what sets it apart."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from epg.reports.finding import Found, as_text

KIND = ("run.algo", "lifetime.loss", "task.env")
LENGTHS = {"run.epochs": "run.schedule_epochs", "run.total_steps": "run.schedule_steps"}
WITHOUT_EFFECT = ("run.seed", "run.snapshot_every", "parallel.")
MOST_KEYS = 3  # in a label, unless it takes more to tell the groups apart


class Group(NamedTuple):
    label: str
    runs: list[Found]


def grouped(runs: Sequence[Found]) -> list[Group]:
    """In the order in which they were given."""
    alike = _split(runs, lambda run: tuple(sorted(_what_counts(run).items())) or run.path)
    settings = [_what_counts(each[0]) for each in alike]
    groups = []
    for own, members in zip(settings, alike, strict=True):
        label = _label(own, settings) if own else str(members[0].path)
        for place, part in _with_distinct_seeds(members):
            groups.append(Group(", ".join(filter(None, [label, place])), part))
    return groups


def title_of(runs: Sequence[Found]) -> str:
    """What they all share."""
    algo, env = ({run.settings.get(key) for run in runs} for key in ("run.algo", "task.env"))
    return " on ".join(str(*each) for each in (algo, env) if len(each) == 1 and None not in each)


def _split(runs: Sequence[Found], key: Callable[[Found], Hashable]) -> list[list[Found]]:
    parts: dict[Hashable, list[Found]] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return list(parts.values())


def _what_counts(run: Found) -> dict[str, str]:
    """A run that was lengthened on resume keeps its schedules, and so its group."""
    own = {key: value for key, value in run.settings.items() if not key.startswith(WITHOUT_EFFECT)}
    first = {length: own.pop(schedule, 0) for length, schedule in LENGTHS.items()}
    return {key: as_text(v) for key, v in (own | first if any(first.values()) else own).items()}


def _with_distinct_seeds(runs: list[Found]) -> list[tuple[str, list[Found]]]:
    """A seed that is run again, say on more cores, is no new sample. Its folder tells it apart."""

    def are_distinct(some: list[Found]) -> bool:
        return len({str(run.settings.get("run.seed")) for run in some}) == len(some)

    if are_distinct(runs):
        return [("", runs)]
    by_parent = _split(runs, lambda run: run.path.parent)
    if all(map(are_distinct, by_parent)):
        return [(str(part[0].path.parent), part) for part in by_parent]
    return [(str(run.path), [run]) for run in runs]


def _label(own: dict[str, str], every: Sequence[dict[str, str]]) -> str:
    """Its kind, where kinds differ, and the settings that differ within its kind."""
    varied = [key for key in KIND if len({each[key] for each in every if key in each}) > 1]
    peers = [each for each in every if all(each.get(key) == own.get(key) for key in KIND)]
    keys = _telling_keys(peers)
    shown = keys[: max(MOST_KEYS, _count_to_tell_apart(peers, keys))]
    parts = [own[key] for key in varied if key in own]
    parts += [f"{key}={own[key]}" if own.get(key) else f"no {key}" for key in shown]
    return ", ".join(parts) + (f" and {len(keys) - len(shown)} more" if keys != shown else "")


def _telling_keys(peers: Sequence[dict[str, str]]) -> list[str]:
    """Those that differ. Each next one is that which tells the most groups apart."""
    every = dict.fromkeys(key for peer in peers for key in peer)
    left, keys = [key for key in every if _distinct(peers, [key]) > 1], list[str]()
    while left:
        keys.append(max(left, key=lambda key: _distinct(peers, [*keys, key])))
        left.remove(keys[-1])
    return keys


def _count_to_tell_apart(peers: Sequence[dict[str, str]], keys: list[str]) -> int:
    return next(n for n in range(len(keys) + 1) if _distinct(peers, keys[:n]) == len(peers))


def _distinct(peers: Sequence[dict[str, str]], keys: Sequence[str]) -> int:
    return len({tuple(peer.get(key) for key in keys) for peer in peers})
