"""Reads the runs that pytest-benchmark stored, and merges them into one result per case."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

STORAGE = Path(__file__).parent.parent / ".benchmarks"
LIBRARIES = {"numpy", "scipy", "scikit-learn", "torch", "jax", "optax", "numba"}
LIBRARIES |= {"lightgbm", "xgboost", "lifelines", "scors", "dask", "torchmetrics"}
# Ends the name of a scaling case at its larger size.
TENFOLD = ", ten times the size"
# A case this close to its limit has met its target, whatever the peers do.
NEAR_LIMIT = 1.15
# A shorter limit is mostly the cost of calling Numba, so it excuses nothing.
SHORTEST_LIMIT = 3e-6


@dataclass(frozen=True)
class Result:
    """One case's median times in seconds, all from the same run."""

    file: str
    group: str
    name: str
    variant: str
    shape: tuple[int, ...]
    target: float | None
    note: str
    seconds: float
    seconds_with_out: float | None
    peers: dict[str, float]
    untimed_peers: list[str]
    limits: dict[str, float]
    machine: dict

    @property
    def section(self) -> str:
        return f"{self.group} ({self.variant})" if self.variant else self.group

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def lead(self) -> float:
        return self.peers[self.fastest_peer] / self.seconds

    @property
    def limit(self) -> str:
        return max(self.limits, key=self.limits.__getitem__)

    @property
    def over_limit(self) -> float:
        return self.seconds / self.limits[self.limit]

    @property
    def missed(self) -> bool:
        if not self.peers or self.target is None or self.lead >= self.target:
            return False
        limit = max(self.limits.values(), default=0)
        return limit < SHORTEST_LIMIT or self.seconds > NEAR_LIMIT * limit


def variant_name(isa: str | None, threads: int | None) -> str:
    parts = [isa and isa.upper(), threads and f"{threads} thread{'s' * (threads > 1)}"]
    return ", ".join(part for part in parts if part)


def library_versions() -> dict[str, str]:
    return {found.name: found.version for found in distributions() if found.name in LIBRARIES}


def stored_runs(storage: Path = STORAGE) -> list[Path]:
    """Oldest first: pytest-benchmark numbers its files."""
    return sorted(storage.glob("*/*_run.json"))


def load(runs: list[Path]) -> list[Result]:
    merged = {}
    for path in runs:
        run = json.loads(path.read_text())
        machine = run["machine_info"]
        times: dict[tuple, dict[str, float]] = defaultdict(dict)
        for entry in run["benchmarks"]:
            info, seconds = entry["extra_info"], entry["stats"]["median"]
            # The better of two medians, as a burst of other work can spoil either.
            seconds = min(seconds, info.get("trial", seconds))
            key = info["group"], info["case"], machine["variant"]
            times[key, info["role"]][info["contender"]] = seconds
            if info["role"] == "ours":
                peers = times[key, "peer"]
                merged[key] = Result(
                    Path(entry["fullname"].partition("::")[0]).stem.removeprefix("bench_"),
                    *key,
                    shape=tuple(info["shape"]),
                    target=info["target"],
                    note=info["note"],
                    seconds=seconds,
                    seconds_with_out=min(times[key, "out"].values(), default=None),
                    peers=peers,
                    untimed_peers=[name for name in info["peers"] if name not in peers],
                    limits=times[key, "limit"],
                    machine=machine,
                )
    return list(merged.values())
