"""Settings without their secrets, and how a change to one of those is still noticed."""

import hmac
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from epg.core.errors import UsageError
from epg.core.private_files import state_folder
from epg.core.redaction import HIDDEN
from epg.core.secrets import expand, hide, variables_in
from epg.core.settings import Table, flat_settings

ACCOUNT = ""  # among digests, the one that tells whose key they were made with


def hide_secrets(table: Table, hider: Callable[[Any], Any] = hide) -> Table:
    """Only tables of keywords can hold any."""
    return {
        section: {key: hider(x) if isinstance(x, Mapping) else x for key, x in values.items()}
        for section, values in table.items()
    }


def keyword_tables(table: Table) -> Table:
    found = {
        section: {key: value for key, value in values.items() if isinstance(value, Mapping)}
        for section, values in table.items()
    }
    return {section: values for section, values in found.items() if values}


def has_secrets(table: Table) -> bool:
    return hide_secrets(table) != table


def restore_secrets(hidden: Any, source: Any) -> Any:
    """`hidden`, with each secret that `source` has in the same place."""
    if isinstance(hidden, Mapping) and isinstance(source, Mapping):
        return {key: restore_secrets(item, source.get(key, item)) for key, item in hidden.items()}
    if isinstance(hidden, list) and isinstance(source, list) and len(hidden) == len(source):
        return list(map(restore_secrets, hidden, source))
    return source if isinstance(hidden, str) and HIDDEN in hidden else hidden


def refuse_missing_secrets(theta: Path, table: Table, can_be_set: bool = False) -> None:
    for key, value in flat_settings(table).items():
        if HIDDEN in str(value):
            advice = f"Give it with --set {key}=VALUE" if can_be_set else "Load the run folder"
            raise UsageError(f"{theta} does not hold {key}, which is a secret. {advice}.")


def unshown_values(table: Table) -> dict[str, str]:
    """By setting, as JSON: those that are hidden in any part, or come from a variable."""
    shown = flat_settings(hide_secrets(table))
    return {
        key: json.dumps(expand(value, os.environ), sort_keys=True, default=str)
        for key, value in flat_settings(table).items()
        if variables_in(value) or value != shown[key]
    }


def digests_of(table: Table) -> dict[str, str]:
    """Of its unshown values. Without this account's key, no guess can be tested against them."""
    if not ((values := unshown_values(table)) and (key_of_account := account_key())):
        return {}
    return {
        key: hmac.digest(key_of_account, f"{key}={value}".encode(), "sha256")[:16].hex()
        for key, value in (values | {ACCOUNT: ""}).items()
    }


def changed_secrets(table: Table, saved: Table, saved_digests: Any) -> dict[str, Any]:
    """The settings of `table` whose unshown values are not, or may not be, those of `saved`."""
    digests, shown = digests_of(table), flat_settings(hide_secrets(table))
    if isinstance(saved_digests, dict) and digests.get(ACCOUNT) == saved_digests.get(ACCOUNT, 0):
        now, before = digests, saved_digests
    else:
        now, before = flat_settings(table), flat_settings(saved)
    return {key: shown[key] for key in unshown_values(table) if now[key] != before.get(key)}


_numbers: dict[str, dict[str, int]] = {}  # by setting and value


def with_numbered_secrets(table: Table) -> dict[str, Any]:
    """Flat settings, by which runs that differ only in a secret can still be told apart."""
    shown, values = flat_settings(hide_secrets(table)), flat_settings(table)
    for key in (key for key in shown if shown[key] != values[key]):
        numbers = _numbers.setdefault(key, {})
        shown[key] = f"{shown[key]} {numbers.setdefault(str(values[key]), len(numbers) + 1)}"
    return shown


def account_key() -> bytes | None:
    if folder := state_folder("keys"):
        with suppress(OSError):
            if not (file := folder / "digests").exists():
                (new := folder / os.urandom(8).hex()).write_bytes(os.urandom(32))
                with suppress(FileExistsError):  # another job of an array was quicker
                    file.hardlink_to(new)
                new.unlink()
            return file.read_bytes()
    return None
