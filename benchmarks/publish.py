"""Writes every case to results.md, and the summary between the markers of docs/performance.md."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks import report
from benchmarks.results import Result

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
EVERY_CASE = Path(__file__).with_name("results.md")
WHOLE_JOBS = {
    "linear, whole tasks": "an L-BFGS fit, and a language model's head",
    "bootstrap": "a bootstrap interval, against scikit-learn in a loop",
    "a whole training step": "a training step in NumPy",
    "PyTorch, a whole training step": "a training step in PyTorch",
    "whole boosting runs": "a boosting run, against the built-in objective",
}
# Their "peers" are yardsticks, such as another form of fastloss, and not what a user would choose.
YARDSTICKS = {
    "256 elements against np.add",
    "right after a matrix product",
    "define and compiled",
    "bootstrap by cluster",
}
TARGETS = ("missed", "targets missed", "note")
SMALL = 5000  # Elements; up to here, the peers' time is mostly the cost of calling them.
PREFACES = {
    "scaling": (
        "Each case runs at one size and at about ten times that, both beyond a 32 MB cache.\n"
        "**Per element** divides the larger run's cost for one element by the smaller run's, so\n"
        "1x is linear. Extra memory is the peak that `tracemalloc` sees, beyond the result."
    ),
    "streaming": (
        "The shape is batches x samples. A time covers all the batches and one score. The NumPy\n"
        "loops check no input and know the classes in advance."
    ),
    "dask": "The threaded scheduler, on chunks in memory. A time includes building the graph.",
}


def headline(losses: Sequence[Result]) -> str:
    leads = [result.lead for result in losses]
    short = [result for result in losses if result.lead < 2]
    text = (
        f"Over {len(leads)} loss cases, fastloss is **{report.times(geometric_mean(leads))}** as "
        f"fast as the fastest peer of each case in the geometric mean, and "
        f"{report.times(min(leads))} at the least."
    )
    small = [result.lead for result in losses if result.size <= SMALL]
    large = [result.lead for result in losses if result.size > SMALL]
    if small and large:
        text += (
            f" The mean is {report.times(geometric_mean(small))} over the {len(small)} cases of up "
            f"to {SMALL:,} elements, and {report.times(geometric_mean(large))} over the others."
        )
    if short:
        at_limit = sum(not result.missed for result in short)
        text += f" Cases under 2x: {len(short)}, of which {at_limit} within 1.15x of the limit."
    return text


def conditions(results: Sequence[Result]) -> str:
    machine = max((result.machine for result in results), key=lambda run: run["threads"])
    versions = ", ".join(f"{name} {v}" for name, v in sorted(machine["versions"].items()))
    seeds = sorted({result.machine["seed"] for result in results})
    lines = [
        f"{machine['cpu']['brand_raw']}, {machine['threads']} cores, {machine['isa']} kernels",
        f"{machine['system']}, Python {machine['python_version']}, {versions}",
        f"Seed: {', '.join(map(str, seeds))}",
    ]
    if untimed := report.untimed_peers(results):
        lines.append(f"Peers not timed: {untimed}")
    return "\n".join(f"- {line}" for line in lines)


def every_case(results: Sequence[Result]) -> str:
    parts = [
        "# Every benchmark case",
        "`make bench` writes this page. [Performance](../docs/performance.md) has the summary and\n"
        "the method. **Missed** is the lead that a case was meant to reach and did not; a case\n"
        "within 1.15x of its limit has not missed.",
        report.summary_table(results),
    ]
    for section, members in report.by_section(results).items():
        parts.append(f"## {section[0].upper()}{section[1:]}")
        if members[0].file in PREFACES:
            parts.append(PREFACES[members[0].file])
        parts.append(report.section_table(members))
    return "\n\n".join(parts) + "\n"


def whole_jobs(results: Sequence[Result]) -> str:
    rows = []
    for section, job in WHOLE_JOBS.items():
        if leads := [r.lead for r in results if r.section == section and r.peers]:
            figures = geometric_mean(leads), min(leads), max(leads)
            rows.append([job, str(len(leads)), *map(report.times, figures)])
    return report.table(["job", "cases", "mean lead", "least", "most"], rows)


def draw_chart(core: Sequence[Result]) -> None:
    """One panel per core loss: how many times longer each peer takes, by size."""
    import matplotlib
    from matplotlib.figure import Figure

    losses = list(dict.fromkeys(result.name.split()[0] for result in core))
    peers = list(dict.fromkeys(name for result in core for name in result.peers))
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(losses), sharey=True, squeeze=False)[0]
    for panel, loss in zip(panels, losses, strict=True):
        cases = [result for result in core if result.name.split()[0] == loss]
        for index, peer in enumerate(peers):
            timed = [result for result in cases if peer in result.peers]
            sizes = [result.size for result in timed]
            ratios = [result.peers[peer] / result.seconds for result in timed]
            panel.scatter(sizes, ratios, s=16, marker="os^Dv"[index % 5], alpha=0.8, label=peer)
        panel.axhline(1, color="black")
        panel.set(title=loss, xlabel="elements", xscale="log", yscale="log")
        panel.set_yticks(ticks := [1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("time, as a multiple of fastloss's")
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=len(peers), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastloss"}):
        figure.savefig(CHART, metadata={"Date": None})


def publish(results: Sequence[Result]) -> None:
    compared = [r for r in results if r.peers and not r.variant and r.group not in YARDSTICKS]
    parts = [result for result in compared if result.group not in WHOLE_JOBS]
    losses = [result for result in parts if result.file == "losses"]
    core = [result for result in losses if result.group == "core"]
    if not core:
        raise SystemExit("no run of the core group is stored: run `make bench`")
    others = [result for result in parts if result.file != "losses"]
    lost = sorted((r for r in others if r.lead < 1), key=lambda r: r.lead)
    blocks = {
        "headline": headline(losses),
        "whole jobs": whole_jobs(compared),
        "summary": report.summary_table([*losses, *others], TARGETS),
        "smallest leads": report.case_table(report.smallest_leads(losses, 10), TARGETS),
        "others lost": report.case_table(lost, TARGETS),
        "conditions": conditions(results),
    }
    EVERY_CASE.write_text(every_case(results), "utf-8")
    PAGE.write_text(
        re.sub(
            r"<!-- ([a-z ]+) -->.*?<!-- end -->",
            lambda found: f"<!-- {found[1]} -->\n\n{blocks[found[1]]}\n\n<!-- end -->",
            PAGE.read_text("utf-8"),
            flags=re.DOTALL,
        ),
        "utf-8",
    )
    draw_chart(core)
    print(f"wrote {PAGE}, {CHART.name} and {EVERY_CASE}")
