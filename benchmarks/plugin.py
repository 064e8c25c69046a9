"""The pytest plugin that picks the cases to run and records the conditions of a run."""

import re
from argparse import Namespace
from typing import Any

import numpy as np
import pytest

import fastloss
from benchmarks import results
from fastloss._core.runtime import current_isa


class Plugin:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.variant = results.variant_name(options.isa, options.threads)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.seed = self.options.seed
        config.option.seconds = self.options.seconds
        # glibc stops returning blocks to the system once it has freed a larger one. Reach that
        # state now, or each library's page faults would depend on which cases ran before.
        np.empty(31 << 20, np.uint8)

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        options = self.options
        stored = results.load(results.stored_runs()) if options.resume else []
        done = {(r.group, r.name) for r in stored if r.variant == self.variant}

        def wanted(case: Any, name: str, role: str) -> bool:
            if (case.group, case.name) in done or (options.no_peers and role == "peer"):
                return False
            if options.quick and not case.quick:
                return False
            if options.patterns:
                return all(re.search(p, f"{case.group}: {case.name}") for p in options.patterns)
            return case.variants or not self.variant

        items[:] = [item for item in items if wanted(**item.callspec.params)]
        if options.list:
            cases = dict.fromkeys(item.callspec.params["case"] for item in items)
            print("", *(f"{case.group}: {case.name}" for case in cases), sep="\n")
            items.clear()

    def pytest_benchmark_update_machine_info(self, machine_info: dict) -> None:
        machine_info.update(
            variant=self.variant,
            isa=current_isa(),
            seed=self.options.seed,
            threads=fastloss.get_num_threads(),
            versions=results.library_versions() | {"fastloss": fastloss.__version__},
        )
