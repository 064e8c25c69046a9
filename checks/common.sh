# shellcheck shell=bash disable=SC2034
# Sourced by each check, which the Makefile starts in the project's root.
set -euo pipefail
shopt -s globstar

ROOT=$PWD
WORK=$ROOT/build/checks
DEV_PYTHON=$(cd "${VENV:-.venv}" && pwd)/bin/python
DEV_VERSION=$("$DEV_PYTHON" -c 'import sysconfig; print(sysconfig.get_python_version())')
mkdir -p "$WORK"

# Nothing may import the checkout's own build by accident; bytecode matters under emulation.
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export PYTHONSAFEPATH=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export CYTHON_CACHE_DIR=${CYTHON_CACHE_DIR:-$WORK/cython}

# What each build is held to. These need only pytest and Hypothesis.
ORACLE_TESTS=(tests/losses/test_losses.py tests/losses/test_limits.py)

announce() { printf '\n== %s\n' "$*"; }

# debian PACKAGE...
debian() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local sudo=()
    [[ $EUID == 0 ]] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" apt-get install -y -qq --no-install-recommends "$@"
}

# conda_forge NAME PACKAGE...: an environment in $WORK/envs/NAME, kept for the next run.
conda_forge() {
    local prefix=$WORK/envs/$1
    [[ $(cat "$prefix/.asked" 2>/dev/null) == "$*" ]] && return
    rm -rf "$prefix"
    micromamba create --quiet --yes --override-channels -c conda-forge -p "$prefix" "${@:2}"
    echo "$*" >"$prefix/.asked"
}

# build_variant NAME [PYTHON]: the package in $WORK/NAME/lib, built as the environment says.
build_variant() {
    rm -rf "${WORK:?}/$1"
    "${2:-$DEV_PYTHON}" setup.py --quiet build --build-base "$WORK/$1" --build-lib "$WORK/$1/lib"
}
