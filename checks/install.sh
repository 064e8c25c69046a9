#!/usr/bin/env bash
# Installs as a user would, and runs the README's example with no compiler.
source checks/common.sh

place=$WORK/install
rm -rf "$place" && mkdir "$place"
awk '/^```python$/ { inside = 1; next } inside && /^```$/ { exit } inside' README.md >"$place/example.py"
grep -q fastloss "$place/example.py"
cd "$place"

# try NAME REQUIREMENT
try() {
    "$DEV_PYTHON" -m venv --without-pip "$1"
    "$DEV_PYTHON" -m pip --python "$1/bin/python" install --quiet "$2"
    PATH=$place/$1/bin python -W error example.py
    PATH=$place/$1/bin python -W error "$ROOT/checks/installed.py" "${@:3}"
}

announce "the wheel, in a clean environment"
try wheel "$(echo "$ROOT"/dist/*.whl)" --release

announce "the last commit, from a git URL"
FASTLOSS_BUILD_ISAS=baseline FASTLOSS_BUILD_FLAGS=-O0 try git "git+file://$ROOT"
