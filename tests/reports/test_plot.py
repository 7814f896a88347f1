"""`epg plot`: which runs are grouped, what is drawn of them, and what is refused."""

import shutil
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tomli_w
from PIL import Image
from support import DATA, EPG, GUIDED_RUN, run_here

from epg.core.errors import UsageError
from epg.reports import group_plots
from epg.reports.figures import mean_and_interval
from epg.reports.group_plots import Curve, align
from epg.reports.run_groups import find_runs, group_runs
from epg.runs.config.layers import file_layer, options_layer, resolve
from epg.runs.sheet import read_sheet

HEADER = "epoch,env_steps,elapsed_s,return_mean,test_return\n"
ROWS = "1,1000,0.5,1.5,2\n2,1234567,1.25,-3.125,\n"


def make_run(path, rows=ROWS, algo="ars", **settings):
    Path(path, "checkpoint").mkdir(parents=True)
    assignments = {key.replace("__", "."): value for key, value in settings.items()}
    table = resolve([options_layer({"task.env": "CartPole-v1"} | assignments, algo=algo)]).table()
    Path(path, "config.toml").write_text(tomli_w.dumps(table))
    Path(path, "progress.csv").write_text(rows and HEADER + rows)


def groups_of(*sources):
    groups = group_runs(find_runs(sources))
    return [(group.label, [str(run.path) for run in group.runs]) for group in groups]


def texts_of(svg):
    """Matplotlib draws letters as shapes, and names each text in a comment."""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return [each.text.strip() for each in ElementTree.parse(svg, parser).iter(ElementTree.Comment)]


def test_the_mean_and_its_interval_are_as_worked_by_hand():
    x, values = align(
        [
            Curve(np.array([0.0, 10, 20]), np.array([0.0, 10, 40])),
            Curve(np.array([5.0, 15]), np.array([1.0, 3])),
            Curve(np.array([0.0, 30]), np.array([3.0, 3])),
        ]
    )
    assert x.tolist() == [5, 10, 15]
    assert values.tolist() == [[5, 10, 25], [1, 2, 3], [3, 3, 3]]
    # 5, 1 and 3 have a standard deviation of 2, and t is 4.3027 for 2 degrees of freedom.
    mean, low, high = mean_and_interval(values)
    assert mean == pytest.approx([3, 5, 31 / 3])
    assert (low[0], high[0]) == pytest.approx((3 - 4.9683, 3 + 4.9683), abs=1e-4)


def test_gaps_are_bridged_and_a_longer_run_goes_on_alone(monkeypatch):
    make_run("a/seed-0", "1,10,1,0,0\n2,20,2,0,\n3,30,3,0,4\n4,40,4,0,9\n")
    make_run("a/seed-1", "1,10,1,0,2\n2,20,2,0,6\n3,30,3,0,\n", run__seed=1)
    drawn, draw = [], group_plots._draw_group
    monkeypatch.setattr(group_plots, "_draw_group", lambda *a: drawn.append(a[0]) or draw(*a))
    run_here(*EPG, "plot", "a", "--y=test_return", "--x=epochs")
    lines = [line.get_xydata().tolist() for line in drawn[0].lines]
    assert lines == [[[2, 2], [3, 4], [4, 9]], [[1, 1], [2, 4]]]
    assert np.asarray(Image.open("curves.png")).std() > 10


def test_only_the_seed_and_what_changes_no_result_may_differ_in_a_group():
    make_run("a", run__epochs=50)
    make_run("b", run__epochs=50, run__seed=1, parallel__mode="queue")
    make_run("lengthened", run__epochs=90, run__schedule_epochs=50, run__seed=2)
    make_run("longer", run__epochs=90, run__seed=3)
    assert groups_of(".", "a", "./b/") == [
        ("run.epochs=50", ["a", "b", "lengthened"]),
        ("run.epochs=90", ["longer"]),
    ]


def test_labels_name_the_kind_and_then_what_differs_within_it():
    make_run("a", algo="es", es__sigma=0.1)
    make_run("b", algo="es", es__sigma=0.2, task__kwargs={"size": 3})
    make_run("c", algo="ppo")
    make_run("d", algo="ppo", task__env="Hopper-v5")
    assert [label for label, _ in groups_of(*"abcd")] == [
        "es, CartPole-v1, es.sigma=0.1, no task.kwargs.size",
        "es, CartPole-v1, es.sigma=0.2, task.kwargs.size=3",
        "ppo, CartPole-v1",
        "ppo, Hopper-v5",
    ]


def test_a_long_label_is_cut_but_still_tells_the_groups_apart():
    many = {"es__l2": 0.3, "run__test_every": 3, "run__test_tasks": 3, "run__epochs": 3}
    make_run("a", algo="es")
    make_run("b", algo="es", es__sigma=0.3, **many)
    make_run("c", algo="es", es__sigma=0.4, **many)
    labels = [label for label, _ in groups_of(*"abc")]
    assert labels[2] == "es.sigma=0.4, run.epochs=3, run.test_every=3 and 2 more"
    assert len(set(labels)) == 3


def test_a_seed_that_is_run_twice_is_not_two_samples():
    for folder in ("one-core", "two-cores"):
        for seed in (0, 1):
            make_run(f"{folder}/seed-{seed}", run__seed=seed)
    assert [(label, len(runs)) for label, runs in groups_of(".")] == [
        ("one-core", 2),
        ("two-cores", 2),
    ]


def test_a_run_of_an_older_release_joins_its_other_seeds():
    for name in ("old", "new"):
        shutil.copytree(GUIDED_RUN, name)
    settings = resolve([file_layer("new/config.toml"), {"run": {"seed": 1}}])
    Path("new/config.toml").write_text(tomli_w.dumps(settings.table()))
    assert _config("new")["task"].keys() > _config("old")["task"].keys()
    assert groups_of("old", "new") == [("", ["old", "new"])]


def _config(folder):
    return tomllib.loads(Path(folder, "config.toml").read_text())


def test_an_array_that_is_still_running_is_drawn_as_far_as_it_has_got(capfd):
    make_run("$x_$/seed-0", ROWS + "3,2000")
    make_run("$x_$/seed-1", "1,2000000,9,4,\n", run__seed=1)
    make_run("$x_$/seed-2", "", run__seed=2)
    Path("$x_$/job.sbatch").touch()
    Path("_$y^$.csv").write_text(HEADER + ROWS)
    run_here(*EPG, "plot", *sorted(Path("$x_$").iterdir()), "_$y^$.csv", "--out=new/a.svg")
    assert "no epoch has ended yet in $x_$/seed-2" in capfd.readouterr().err
    texts = texts_of("new/a.svg")
    assert {"ARS on CartPole-v1 (2 seeds)", "_$y^$"} <= set(texts)
    assert "environment steps (millions)" in texts


def test_every_algorithm_is_drawn_into_a_pdf_without_type_3_fonts():
    run_here(*EPG, "plot", DATA, "--x=time", "--out=all.PDF")
    pdf = Path("all.PDF").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_runs_without_the_column_are_named_and_labels_replace_ours(capfd):
    runs = [GUIDED_RUN, DATA / "ppo_run_format_1"]
    run_here(*EPG, "plot", *runs, "--y=ppo_share", "--label=EPG (ours)", "--out=a.svg")
    assert "ppo_run_format_1 has both env_steps and ppo_share, so" in capfd.readouterr().err
    assert {"EPG (ours)", "ppo_share"} <= set(texts_of("a.svg"))


TEXT = HEADER + ROWS
SAVED_AGAIN = {
    "windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": TEXT.replace(",", ";").replace(".", ",").encode(),
    "unicode text": TEXT.replace(",", "\t").encode("utf-16"),
    "declared": f"sep=;\n{TEXT.replace(',', ';')};;;;\n".encode(),
    "exponents": TEXT.replace("1000", "1.00E+03").encode(),
    "quoted commas": (HEADER + '1,1000,"0,5","1,5",2\n2,1234567,"1,25","-3,125",').encode(),
    "sorted, with notes": (
        "Epoch,env_steps,return_mean,notes\n2,1234567,-3.125,très\n1,1000,1.5,\n".encode("cp1252")
    ),
}


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("epoch;env_steps\n1;1.000\n", "env_steps"),
        ('epoch,env_steps\n1,"1,234,567"\n', "env_steps"),
        ("epoch\treturn_mean\n1\t1,234\n2\t12.5\n", "return_mean"),
        ("epoch;return_mean\n1;1.234\n2;12,5\n", "return_mean"),
        ("epoch;return_mean\n1;1.234,5\n", "return_mean"),
    ],
)
def test_marks_for_thousands_are_refused(text, column):
    Path("progress.csv").write_text(text)
    with pytest.raises(ValueError, match=r"line 2: .* without marks for thousands"):
        read_sheet(Path("progress.csv")).column(column)


@pytest.mark.parametrize("data", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_a_spreadsheet_s_file_gives_the_same_numbers(data):
    Path("progress.csv").write_bytes(data)
    sheet = read_sheet(Path("progress.csv"))
    assert sheet.column("env_steps").tolist() == [1000, 1234567]
    assert sheet.column("return_mean").tolist() == [1.5, -3.125]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["god"], "there is no run folder god. Did you mean good?"),
        (["empty"], "empty holds no run"),
        (["starting"], "no epoch has ended yet in starting"),
        (["typed"], "progress.csv, line 3: return_mean is 'oops', which is not a number"),
        (["other.csv"], "its first line has no `epoch`"),
        (["good/config.toml"], "neither a run folder nor a CSV file"),
        (["DirHopper"], "add --loss"),
        (["good", "--y=test_retrun"], "Did you mean 'test_return'?"),
        (["typed", "--y=test_return"], "no epoch of these runs has both"),
        (["good", "--x=years"], "'steps', 'epochs', 'time'"),
        (["good", "--out=a.jpg"], "must end in .png or .svg or .pdf"),
        (["good", "--out=other.csv/a.png"], "cannot write the plot"),
        (["good", "--label=a", "--label=b"], "once for each curve, in this order: ARS on Cart"),
        (["good", "--env=PointGoal"], "--env has no effect without --loss"),
        (["good", "--loss", "--x=time"], "--x has no effect with --loss"),
        (["good", "good", "--loss"], "--loss draws one theta"),
        ([DATA / "es_run_format_1", "--loss"], "is a policy from es"),
    ],
)
def test_bad_input_is_refused_with_its_cause(refusal, arguments, cause):
    make_run("good")
    make_run("starting", "")
    make_run("typed", "1,1,1,1,\n2,2,2,oops,\n")
    Path("empty").mkdir()
    Path("other.csv").write_text("a,b\n1,2\n")
    assert cause in refusal("plot", *arguments)


def test_a_users_column_does_not_change_how_ours_are_read():
    Path("noted.csv").write_text('epoch,return_mean,note\n1,-40.228,"3,4"\n2,-35.029,\n')
    assert read_sheet(Path("noted.csv")).column("return_mean").tolist() == [-40.228, -35.029]
    Path("unclear.csv").write_text('epoch,return_mean\n1,"-40,228"\n')
    with pytest.raises(UsageError, match="decimals or thousands"):
        read_sheet(Path("unclear.csv")).column("return_mean")
