"""Results as Markdown tables, which also read well in a terminal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.results import TENFOLD, Result


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], leave_out: Sequence[str] = ()
) -> str:
    """Columns that are empty in every row are left out too."""
    columns = [c for c in zip(header, *rows, strict=True) if any(c[1:]) and c[0] not in leave_out]
    widths = [max(map(len, column)) for column in columns]
    lines = [list(map(str.ljust, line, widths)) for line in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def duration(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 1000:
            return f"{figure(seconds * scale)} {unit}"
    return f"{figure(seconds)} s"


def times(ratio: float) -> str:
    return f"{figure(ratio)}x"


def by_section(results: Sequence[Result]) -> dict[str, list[Result]]:
    sections = defaultdict(list)
    for result in results:
        sections[result.section].append(result)
    return sections


def case_table(results: Sequence[Result], leave_out: Sequence[str] = ()) -> str:
    mixed = len(by_section(results)) > 1
    header = ["case", "shape", "fastloss", "with `out=`", "fastest peer", "lead"]
    header += ["missed", "time / limit", "note"]
    rows = [
        [
            f"{r.section}: {r.name}" if mixed else r.name,
            " x ".join(f"{length:,}" for length in r.shape),
            duration(r.seconds),
            duration(r.seconds_with_out) if r.seconds_with_out else "",
            f"{duration(r.peers[r.fastest_peer])} {r.fastest_peer}" if r.peers else "",
            times(r.lead) if r.peers else "",
            times(r.target) if r.target and r.missed else "",
            f"{figure(r.over_limit)} {r.limit}" if r.limits else "",
            r.note,
        ]
        for r in results
    ]
    return table(header, rows, leave_out)


def scaling_table(results: Sequence[Result]) -> str:
    """A row for each case that was timed at both sizes. Their notes come from bench_scaling.py."""
    by_name, rows = {result.name: result for result in results}, []
    for name, small in by_name.items():
        if large := by_name.get(name + TENFOLD):
            notes = (map(int, result.note.split()) for result in (small, large))
            elements, inputs, extra = zip(*notes, strict=True)
            growth = elements[1] / elements[0]
            rows.append(
                [
                    name,
                    " to ".join(f"{size / 1e6:.0f}" for size in inputs),
                    f"{duration(small.seconds)} to {duration(large.seconds)}",
                    times(large.seconds / small.seconds / growth),
                    " to ".join(figure(size / 1e6) for size in extra),
                    times(extra[1] / extra[0] / growth) if extra[1] >= 1e4 and extra[0] else "",
                ]
            )
    header = ["case", "input, MB", "time", "per element", "extra memory, MB", "per element"]
    return table(header, rows)


def section_table(results: Sequence[Result]) -> str:
    return scaling_table(results) if results[0].file == "scaling" else case_table(results)


def summary_table(results: Sequence[Result], leave_out: Sequence[str] = ()) -> str:
    rows = []
    for section, members in by_section(results).items():
        leads = [r.lead for r in members if r.peers]
        over_limit = [r.over_limit for r in members if r.limits]
        rows.append(
            [
                section,
                str(len(members)),
                times(geometric_mean(leads)) if leads else "",
                times(min(leads)) if leads else "",
                str(sum(r.missed for r in members)) if leads else "",
                figure(geometric_mean(over_limit)) if over_limit else "",
            ]
        )
    header = ["group", "cases", "mean lead", "least lead", "targets missed", "mean time / limit"]
    return table(header, rows, leave_out)


def smallest_leads(results: Sequence[Result], count: int) -> list[Result]:
    """Ranked by the lead as a share of the case's target."""
    ranked = [r for r in results if r.peers and r.target]
    return sorted(ranked, key=lambda r: r.lead / r.target)[:count]


def untimed_peers(results: Sequence[Result]) -> str:
    counts = Counter(name for result in results for name in result.untimed_peers)
    return ", ".join(f"{name} ({count} cases)" for name, count in counts.items())


def show(results: Sequence[Result]) -> None:
    if not results:
        return
    parts = {section: section_table(members) for section, members in by_section(results).items()}
    parts["Geometric means"] = summary_table(results)
    if len(results) > 20:
        limited = sorted((r for r in results if r.limits), key=lambda r: -r.over_limit)
        parts["Furthest from the limit"] = case_table(limited[:15])
        parts["Smallest leads"] = case_table(smallest_leads(results, 20))
    parts["Peers not timed"] = untimed_peers(results)
    for title, text in parts.items():
        if text.strip("| "):
            print(f"\n{title}\n\n{text}")
