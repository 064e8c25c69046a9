"""Measures the losses of a predicted distribution against mpmath, for docs/accuracy.md."""

import argparse
import re
import sys
from itertools import groupby, product
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from forecasts import FORECASTS, REACHES, errors, exact  # noqa: E402
from problems import each_isa  # noqa: E402

from fastloss._core.runtime import supported_isas  # noqa: E402


def worst(rows, dtype, size, seed):
    """The largest errors of the value and of the gradient, in eps."""
    found = np.zeros(2)
    for row, reach in product(rows, REACHES[dtype]):
        y, pred = row.draw(size, dtype, reach, seed)
        results, sizes, _ = exact(row, y, pred)
        for _ in each_isa():
            got = row.call(y, pred, reduction="none", return_grad=True)
            error = errors(got, results, sizes, dtype)
            found = np.maximum(found, [error[:, 0].max(), error[:, 1:].max()])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300, help="samples per option set and range")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    lines, is_within = ["| loss | bound | float32 | float64 |", "| --- | --- | --- | --- |"], True
    for name, group in groupby(FORECASTS, lambda row: row.name):
        rows = list(group)
        found = [worst(rows, dtype, args.size, args.seed) for dtype in REACHES]
        is_within &= np.max(found) <= rows[0].bound
        cells = " | ".join(f"{value:.1f} / {grad:.1f}" for value, grad in found)
        lines.append(f"| `{name}` | {rows[0].bound} | {cells} |")
        print(lines[-1], flush=True)
    lines += ["", f"Instruction sets: {', '.join(supported_isas())}."]
    lines[-1] += f" {args.size} samples for each set of options and range."
    page, body = ROOT / "docs" / "accuracy.md", "\n".join(lines)
    pattern = r"(?s)(<!-- distributions -->\n).*?(<!-- end -->)"
    page.write_text(re.sub(pattern, rf"\g<1>{body}\n\2", page.read_text()))
    return not is_within


if __name__ == "__main__":
    sys.exit(main())
