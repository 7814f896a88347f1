"""Writes the batch script. Apart from set-up lines, whatever the user gave stays text in it."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from epg.core.errors import UsageError
from epg.core.settings import Table
from epg.launch.submit.slurm import Size, as_limit
from epg.runs.config.layers import OPTION_KEYS, merge, without
from epg.runs.config.secrets import has_secrets, keyword_tables
from epg.runs.sweep import Plan

TEMPLATE = Path(__file__).with_name("slurm.sbatch")
END_OF_ITS_HEAD = "# ---- "
MPI_TYPE = "SLURM_MPI_TYPE"
FORGET_MPI_TYPE = f"unset {MPI_TYPE}  # the login shell's is for the site's MPI"
TRAINS_OPTIONS = {key: name for name, key in OPTION_KEYS.items() if name != "split"}


@dataclass(frozen=True)
class Job:
    size: Size
    minutes: int
    warning_s: int
    directives: Sequence[str]  # more of them, each from `directive`
    setup: Sequence[str]
    plan: Plan  # of its array
    passed: Sequence[str]  # the options of `train` that are no settings
    settings: Table  # the config file's are spelt out, since it may be gone before the job starts


def secret_configs(job: Job, script: Path) -> dict[Path, Table]:
    """A file for each cell, if any keyword is secret: other accounts can see a command line."""
    tables = _keywords_by_cell(job)
    files = (script.with_suffix(f".secrets-{number}.toml") for number in range(len(tables)))
    return dict(zip(files, tables, strict=True)) if any(map(has_secrets, tables)) else {}


def _keywords_by_cell(job: Job) -> list[Table]:
    cells = [merge([job.settings, cell.options]) for cell in job.plan.cells]
    return list(map(keyword_tables, cells or [job.settings]))


def _options_but_keywords(table: Table) -> list[str]:
    return options_for(without(table, keyword_tables(table)))


def script_for(job: Job, script: Path) -> str:
    """It lies in the run folder."""
    size, template, out, (cells, seeds) = job.size, TEMPLATE.read_text(), script.parent, job.plan
    configs = [[f"--config={file}"] for file in secret_configs(job, script)]
    keywords = configs or list(map(options_for, _keywords_by_cell(job)))
    train = [*job.passed, *_options_but_keywords(job.settings), *([] if cells else keywords[0])]
    directives = [
        directive("job-name", re.sub(r"[^\w.-]+", "-", out.absolute().name, flags=re.ASCII)),
        *([f"--nodes={size.nodes}"] if size.nodes else []),
        f"--ntasks={size.ranks}",
        f"--cpus-per-task={size.cores}",
        f"--time={as_limit(job.minutes)}",
        *([f"--array=0-{len(job.plan.runs) - 1}"] if job.plan.runs else []),
        f"--signal=USR1@{job.warning_s}",
        "--requeue",
        "--open-mode=append",
        *job.directives,
    ]
    go_home = f"cd {shlex.quote(str(Path.cwd()))} || exit"
    # With eval, a line cannot reach into the next, and `set -e` sees a failure before an `&&`.
    setup = [f"eval {shlex.quote(line)}" for line in job.setup]
    lines = [
        "#!/bin/bash",
        "# Written by `epg submit`. To go on with the run, give this file to sbatch again.",
        *(f"#SBATCH {each}" for each in directives),
        "",
        go_home,
        *([] if any(MPI_TYPE in each for each in job.directives) else [FORGET_MPI_TYPE]),
        *(["set -e", *setup, "set +eu", go_home] if setup else []),
        "",
        f"python={shlex.quote(sys.executable)}",
        f"out={shlex.quote(str(out))}",
        "train=(",
        *(f"  {shlex.quote(option)}" for option in [*train, f"--workers={size.workers}"]),
        ")",
    ]
    if cells:
        lines.append(f"case $((SLURM_ARRAY_TASK_ID / {max(len(seeds), 1)})) in")
        for number, cell in enumerate(cells):
            options = shlex.join([*_options_but_keywords(cell.options), *keywords[number]])
            lines.append(
                f"  {number}) out+=/{shlex.quote(str(cell.folder))}; train+=({options}) ;;"
            )
        lines.append("esac")
    if seeds:
        lines += [
            f"seeds=({' '.join(map(str, seeds))})",
            f"seed=${{seeds[SLURM_ARRAY_TASK_ID % {len(seeds)}]}}",
            "out+=/seed-$seed",
            'train+=(--seed="$seed")',
        ]
    return "\n".join([*lines, "", template[template.index(END_OF_ITS_HEAD) :]])


def directive(name: str, value: str | None) -> str:
    """To the shell it is a comment, as long as it is one line. sbatch has its own quoting."""
    if value is None:
        return f"--{name}"
    if not value or not value.isprintable() or set(value) & set("\"'\\"):
        raise UsageError(
            f"{name} must be one line of text with no quote or backslash, not {value!r}."
        )
    return f"--{name}={value}" if shlex.quote(value) == value else f'--{name}="{value}"'


def options_for(table: Table) -> list[str]:
    return [
        _option(f"{section}.{key}", value)
        for section, values in table.items()
        for key, value in values.items()
    ]


def _option(key: str, value: object) -> str:
    if key in TRAINS_OPTIONS:
        return f"--{TRAINS_OPTIONS[key].replace('_', '-')}={value}"
    return f"--set={key}={_as_toml(value)}"


def _as_toml(value: object) -> str:
    """On one line. tomli-w writes only whole documents, with tables over several."""
    if isinstance(value, Mapping):
        pairs = (f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_toml, value))}]"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")
