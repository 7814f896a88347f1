"""Prints docs/settings.md, from the sections' fields and the docstring below each."""

import ast
import inspect
from itertools import pairwise

import tomli_w

from epg.algorithms.epg.spec import LOSSES
from epg.core.settings import Section
from epg.runs.config.layers import OPTION_KEYS, options_layer, presets, resolve
from epg.runs.config.sections import EVERY_SECTION

INTRODUCTION = """\
# Settings

<!-- `make docs` writes this page from the code. -->

Give a setting as `--set section.key=value`, or in a TOML file with `--config`:

```toml
# mine.toml, for: epg --config mine.toml --set es.sigma=0.02
[task]
env = "RandomHopper"

[lifetime]
hidden = [32, 32]
```

A value of `--set` or `--sweep` is TOML in which text needs no quotes: `[a,b]` or
`{size=3,map=hard}`. Tables of keywords are merged key by key, and `{}` empties one.
Of these, a later one wins:

1. The defaults below, which are those of `epg` with its default loss
2. Those of the algorithm, the environment and the loss, which are in `algorithms`, `tuned`,
   `suites` and `losses` under `epg/runs/presets`
3. `--preset`
4. The settings of `--init`'s theta
5. `--config`
6. `--set`
7. Named options, such as `--epochs`

A run's `config.toml` has the result. A key that is unknown, or that the run would not read, is
refused. A length in epochs clears an earlier one in steps, and the reverse; given both, a run ends
at the first. Where `es`, `ars`, `cma`, an on-policy learner or a meta-gradient is tuned for one
environment, `policy.unit_free` is false. A preset's `task.integrator` is passed over where there
is no choice.
"""


def meanings(section: type[Section]) -> dict[str, str]:
    found = {}
    for each in reversed(section.__mro__[:-1]):
        for field, after in pairwise(ast.parse(inspect.getsource(each)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = " ".join(after.value.value.split())
    return found


def page() -> str:
    usual, rows = {}, {}
    for loss in reversed(LOSSES):  # the default comes last
        usual |= resolve([options_layer(None, loss=loss)]).table()
    options = {key: f" (`--{name.replace('_', '-')}`)" for name, key in OPTION_KEYS.items()}
    for section in EVERY_SECTION:
        values = section().values() | usual.get(section.NAME, {})
        for key, meaning in meanings(section).items():
            name = f"{section.NAME}.{key}"
            default = tomli_w.dumps({"x": values[key]}) if key in values else "x = {}"
            default = "".join(default[4:].split()).replace(",]", "]").replace(",", ", ")
            row = f"| `{name}` | `{default}` | {meaning}{options.get(name, '')} |"
            rows.setdefault(section.NAME, {})[key] = row
    lines = [INTRODUCTION, "| Preset | Gives |", "|---|---|"]
    lines += [f"| `{name}` | {summary} |" for name, summary in presets().items()]
    for name, by_key in rows.items():
        lines += [f"\n## [{name}]\n", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += by_key.values()
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
