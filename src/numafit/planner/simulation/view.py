"""A comparison as a table and a chart for the terminal."""

import math
from statistics import fmean

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from numafit.planner.simulation.comparison import Report, Result
from numafit.planner.simulation.contenders import OURS

_COLOURS = ("red", "yellow", "magenta", "blue", "green", "cyan")
_HEADINGS = ("Devices", "CPUs", "First refusal", "Of LP bound", "Refused", "Kubelet rejected", "Stranded devices")
_TELLING_DEMAND = 50  # percent; below it, any configuration does well
_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ..--++##"


def draw_report(report: Report, width: int, *, ascii_only: bool) -> RenderableType:
    return Group(_summary(report), _table(report), _chart(report, width, _ASCII_BLOCKS if ascii_only else _BLOCKS))


def _summary(report: Report) -> Text:
    setup, runs = report.setup, report.results[0].runs
    mode = "pinned by numafit" if setup.pin else "static kubelets"
    layout = "skewed" if setup.skewed else "even"
    machines = "devices, from a snapshot" if setup.snapshot else f"GPUs ({layout}); {mode}, {setup.policy}"
    order = "a shuffled order" if len(runs) == 1 else f"each of {len(runs)} shuffled orders"
    lines = [
        f"{report.nodes:,} nodes, {report.cpus:,.0f} CPUs, {report.devices:,} {machines}",
        f"{fmean(run.pods for run in runs):,.0f} pods "
        + ("come and go as recorded" if report.departures else f"arrive in {order}, and stay")
        + f"; demand peaks at {report.peak_demand_percent:.0f}%",
    ]
    if report.left_out:
        lines.append(f"Left out: {report.left_out:,} of the trace's {report.trace_pods:,} pods fit no empty node")
    if report.peak_demand_percent < _TELLING_DEMAND and not any(map(_turned_away, report.results)):
        more = "--demand 130 or " * (report.departures or setup.snapshot)
        lines.append(f"The fleet never fills; try {more}fewer nodes, with --thin")
    return Text("\n".join(lines))


def _turned_away(result: Result) -> bool:
    return bool(result.refused or result.kubelet_rejections)


def _table(report: Report) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Configuration", overflow="fold", max_width=24)
    for heading in _HEADINGS:
        table.add_column(heading.replace(" ", "\n", 1).replace("Of\nLP ", "Of LP\n"), justify="right", overflow="fold")
    for result in report.results:
        turned_away = _turned_away(result)
        table.add_row(
            Text(result.name),
            f"{result.devices_percent:.1f}%" if report.devices else "-",
            f"{result.cpus_percent:.1f}%",
            f"{result.first_refusal:,.0f}" if turned_away else "none",
            f"{result.first_refusal_percent_of_bound:.1f}%" if turned_away else "-",
            *(
                f"{round(count, 1):,g}"
                for count in (result.refused, result.kubelet_rejections, result.stranded_devices)
            ),
            style="bold" if result.name == OURS else "",
        )
    return table


def _chart(report: Report, width: int, blocks: str) -> Text:
    """A strip for each configuration, with a mark under the point of its first refusal."""
    label = min(24, max(len(result.name) for result in report.results)) + 1
    columns = max(10, min(60, width - label - 8))
    chart = Text(f"{'Devices' if report.devices else 'CPUs'} allocated as pods arrive; ^ is the first refusal\n\n")
    for index, result in enumerate(report.results):
        colour, heights = _COLOURS[index % len(_COLOURS)], _heights(result, columns, devices=report.devices > 0)
        steps = [int(height / 100 * 2 * (len(blocks) - 1)) for height in heights]
        for name, floor, end in (("", len(blocks) - 1, ""), (result.name[: label - 1], 0, f" {heights[-1]:.1f}%")):
            chart.append(name.ljust(label))
            chart.append("".join(blocks[min(max(0, step - floor), len(blocks) - 1)] for step in steps), colour)
            chart.append(f"{end}\n")
        if _turned_away(result):
            share = fmean(run.first_refusal / run.pods for run in result.runs)
            chart.append(" " * (label + min(columns - 1, int(share * columns))) + "^")
        chart.append("\n")
    chart.rstrip()
    return chart


def _heights(result: Result, columns: int, *, devices: bool) -> list[float]:
    def height(column: int) -> float:
        samples = (run.samples[math.ceil(len(run.samples) * column / columns) - 1] for run in result.runs)
        return fmean(sample.devices_percent if devices else sample.cpus_percent for sample in samples)

    return [height(column) for column in range(1, columns + 1)]
