"""`epg list`"""

import click


@click.command("list")
def list_command() -> None:
    """List algorithms, task families, losses, presets and shipped thetas."""
    from epg.algorithms.epg.registry import LOSSES
    from epg.algorithms.registry import ALGORITHMS  # these imports would slow `--help`
    from epg.config.layers import description, presets
    from epg.tasks.registry import FAMILIES, SUITES
    from epg.thetas.shipped import thetas

    groups = {
        "Algorithms (--algo)": {name: entry.summary for name, entry in ALGORITHMS.items()},
        "Task families (--env; also any Gymnasium id or module:Name)": {
            name: entry.summary for name, entry in FAMILIES.items()
        },
        "Benchmark suites (--env; also the ids of dm_control and MiniGrid)": {
            name: f"{suite.summary} (extra: {suite.extra})" for name, suite in SUITES.items()
        },
        "JAX environments (--env; also module:Name in gymnax's form)": {
            "gymnax/NAME": "any of gymnax's, as in gymnax/Breakout-MinAtar (extra: gymnax)"
        },
        "Losses (--loss)": {name: entry.summary for name, entry in LOSSES.items()},
        "Presets (--preset)": presets(),
        "Shipped thetas (epg test NAME)": {
            name: description(file.with_suffix(".toml")) for name, file in thetas().items()
        },
    }
    page = click.HelpFormatter(max_width=100)
    for title, summaries in groups.items():
        with page.section(title):
            page.write_dl(list(summaries.items()))
    click.echo(page.getvalue(), nl=False)
