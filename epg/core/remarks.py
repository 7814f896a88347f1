"""Notices from within a job. They leave the worker with its result, and rank 0 gives each once."""

_made: set[str] = set()
_waiting: list[str] = []


def remark(message: str) -> None:
    if message not in _made:
        _made.add(message)
        _waiting.append(message)


def take_remarks() -> list[str]:
    taken, _waiting[:] = list(_waiting), []
    return taken
