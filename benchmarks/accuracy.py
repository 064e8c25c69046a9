"""Sweep every loss against mpmath, on every instruction set: `make accuracy`.

Prints each error beyond the bound and exits with 1 if there is one. A run over all losses also
rewrites the tables of docs/accuracy.md.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np

from benchmarks.accuracy_peers import PEERS
from fastloss._core.runtime import supported_isas

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import exact
from draws import REACHES
from problems import BOUND, DTYPES, VARIANTS, Judge, each_isa, variant
from sweep import sweep
from table import LOSSES


def worst(errors):
    """The largest error in a value and in a gradient entry."""
    value, *grads = (float(error.max()) for error in errors)
    return np.array([value, max(grads, default=0)])


def figure(error):
    return f"{error:.1f}" if error < 100 else f"{error:.0e}".replace("e+0", "e").replace("e+", "e")


def cell(errors):
    return " / ".join(map(figure, errors))


def whole_range(loss, dtype, n, seed, faults):
    """The worst errors as they are, and with any allowance for a scaled exponent taken out."""
    plain, allowing = np.zeros(2), np.zeros(2)
    for chosen in (v for v in VARIANTS if v.loss is loss):
        for judge, result in sweep(chosen, dtype, n, seed):
            errors = judge.errors(result)
            allowed = worst(judge.allowing_for_exponent(errors))
            plain, allowing = np.maximum(plain, worst(errors)), np.maximum(allowing, allowed)
            if allowed.max() > BOUND and (fault := judge.fault(result)) not in faults:
                faults.append(fault)
                print(fault, flush=True)
    return plain, allowing


def away_from_conventions(problem):
    """A judge of the samples that are at no kink and no pole, where libraries differ by choice."""
    expected = exact.unreduced(problem)
    kept = np.isfinite(expected[0])
    if len(problem.args) == 2 and not problem.loss.rows:
        kept &= problem.args[0] != problem.pred
    return Judge(problem.map(lambda array: array[kept]), [part[kept] for part in expected])


def beside_peers(loss, dtype, n, seed, peers):
    """The worst errors of fastloss and of each peer, with default options at moderate sizes."""
    samples = n // 5 if loss.rows else n
    problems = [
        variant(loss.name).draw(samples, dtype, reach=r, seed=seed) for r in REACHES[dtype][:2]
    ]
    judges = [*map(away_from_conventions, problems)]

    def measure(run):
        return np.max([worst(judge.errors(run(judge.problem))) for judge in judges], axis=0)

    ours = [measure(lambda problem: problem.run(reduction="none")) for _ in each_isa()]
    theirs = [cell(measure(run)) if loss.name in has else "" for _, has, run in peers]
    return [cell(np.max(ours, axis=0)), *theirs]


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", help="names of losses (default: all)")
    parser.add_argument("--size", type=int, default=300, help="numbers per option set and range")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    peers = [] if args.losses else [load() for load in PEERS]
    own, compared, faults = [], {dtype: [] for dtype in DTYPES}, []

    for loss in (loss for loss in LOSSES if loss.name in args.losses or not args.losses):
        name = f"`{loss.name}`"
        errors = [whole_range(loss, dtype, args.size, args.seed, faults) for dtype in DTYPES]
        own.append([name, *(cell(plain) for plain, _ in errors)])
        print(*own[-1], sep="   ", flush=True)
        if loss.exponent:
            own.append([f"{name}, over `1 + E/4`", *(cell(allowing) for _, allowing in errors)])
        if any(loss.name in has for _, has, _ in peers):
            for dtype, rows in compared.items():
                rows.append([name, *beside_peers(loss, dtype, args.size, args.seed, peers)])

    if not args.losses:
        sections = {
            "whole range": table(["loss", *DTYPES], own)
            + f"\n\nInstruction sets: {', '.join(supported_isas())}. "
            + f"{args.size} numbers for each set of options, range and row length.",
            **{
                dtype: table([dtype, "fastloss", *(title for title, _, _ in peers)], rows)
                for dtype, rows in compared.items()
            },
        }
        page = Path(__file__).parents[1] / "docs" / "accuracy.md"
        text = page.read_text()
        for title, body in sections.items():
            text = re.sub(rf"(?s)(<!-- {title} -->\n).*?(<!-- end -->)", rf"\g<1>{body}\n\2", text)
        page.write_text(text)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
