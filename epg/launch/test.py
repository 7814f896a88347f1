"""`epg test`"""

import json
from typing import Any

import click

import epg
from epg.launch import options
from epg.launch.options import COUNT


@click.command()
@click.argument("thetas", metavar="THETA...", nargs=-1, required=True)
@options.env
@click.option("--tasks", type=COUNT, help="How many tasks, or episodes. Default: 32.")
@click.option("--episodes", type=COUNT, help="Give each task so many, and show each one's return.")
@click.option("--seed", type=COUNT, help="Chooses the tasks and all randomness. Default: 0.")
@options.workers
@click.option(
    "--against",
    metavar="ppo,sac",
    multiple=True,
    help="Also run these baselines, tuned on other tasks.",
)
@click.option("--compare", is_flag=True, help="Show return by steps of adapting, and the cost.")
@click.option("--video", metavar="FILE", help="Film the policy, as .gif or .mp4.")
@click.option("--plot", metavar="FILE", help="Draw the returns, as .png, .svg or .pdf.")
@click.option("--table", metavar="FILE", help="Write the table, as .csv, .md or .tex.")
@click.option("--render", is_flag=True, help="Show that film in a window.")
@click.option("--policies", metavar="DIR", help="Save the policy that each task ends with.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
@click.option("--split", metavar="NAME", help="Any that the family names. Default: test, if any.")
@options.integrator
@options.updates
@options.assignments
@options.trust
def test(thetas: tuple[str, ...], as_json: bool, **keywords: Any) -> None:
    """On new tasks, train fresh policies under a saved loss, or play or adapt a saved policy.

    THETA is a theta file, a run folder (its best theta), a folder of seeds or a sweep, the name of
    a shipped theta, or the original program's theta.npy.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    reports = epg.test(thetas, show=not as_json, **given)
    if as_json:
        click.echo(json.dumps(reports if len(reports) > 1 else reports[0]))
