#!/usr/bin/env bash
# Arrays of more than 2^31 elements, on the release wheel. It takes 9 GB.
source checks/common.sh

unpack_wheel huge
PYTHONPATH=$WORK/huge/lib "$DEV_PYTHON" -m pytest -q -m huge tests/safety "$@"
