#!/usr/bin/env bash
# The tables of docs/migrating.md against Keras and optax, on the release wheel.
source checks/common.sh

unpack_wheel migration
PYTHONPATH=$WORK/migration/lib "$DEV_PYTHON" -m pytest -q -m migration tests/project "$@"
