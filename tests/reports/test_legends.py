"""Legends stay within their figure."""

from pathlib import Path

from epg.reports.figures import axes_in


def test_a_long_label_is_wrapped_to_the_figures_width():
    with axes_in(Path("plot.png"), "title", "x", "y") as axes:
        axes.plot([0, 1], label="runs/maml, with " + "task.integrator=implicitfast, " * 8)
    figure = axes.figure
    figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().width < figure.bbox.width
