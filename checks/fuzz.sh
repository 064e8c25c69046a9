#!/usr/bin/env bash
# Ten times the usual number of random calls, on the release wheel.
source checks/common.sh

unpack_wheel fuzz
FUZZ_FACTOR=10 PYTHONPATH=$WORK/fuzz/lib "$DEV_PYTHON" -m pytest -q tests/safety/test_fuzz_*.py "$@"
