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
export OPENBLAS_NUM_THREADS=1 # Its spinning threads would slow the check that runs beside this one.
CCACHE=
[[ ${CXX:-} != ccache\ * ]] || CCACHE="ccache "

# What each build is held to: the oracle and the limits, and where it runs at full speed, every family.
ORACLE_TESTS=(tests/losses/test_losses.py tests/losses/test_limits.py)
KERNEL_TESTS=(
    "${ORACLE_TESTS[@]}" tests/losses/test_{corners,curvature,distillation,hard_blocks,hard_rows,special}.py
    tests/losses/test_{large_factors,row_lengths}.py
    tests/families tests/coupled/test_{cox,dice,ranking_losses}.py tests/likelihoods/test_distributions.py
    tests/metrics/test_kernels.py
)
TEST_TOOLS=(hypothesis joblib mpmath pytest scipy threadpoolctl)

announce() { printf '\n== %s\n' "$*"; }
trap 'announce "$0: exit status $?, after $SECONDS s"' EXIT

# Checks may run side by side, and the installers may not.
alone() { flock "$WORK/install.lock" "$@"; }

# debian PACKAGE...
debian() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local sudo=()
    [[ $EUID == 0 ]] || sudo=(sudo)
    alone "${sudo[@]}" apt-get update -qq
    alone "${sudo[@]}" apt-get install -y -qq --no-install-recommends "$@"
}

# conda_forge NAME PACKAGE...: an environment in $WORK/envs/NAME, kept for the next run.
conda_forge() {
    local prefix=$WORK/envs/$1
    [[ $(cat "$prefix/.asked" 2>/dev/null) == "$*" ]] && return
    rm -rf "$prefix"
    alone micromamba create --quiet --yes --override-channels -c conda-forge -p "$prefix" "${@:2}"
    echo "$*" >"$prefix/.asked"
}

# pip_into FOLDER ARGUMENT...: wheels outside any environment, kept for the next run.
pip_into() {
    [[ $(cat "$1/.asked" 2>/dev/null) == "${*:2}" ]] && return
    rm -rf "$1"
    "$DEV_PYTHON" -m pip install --quiet --no-compile --no-warn-conflicts --only-binary :all: --target "$@"
    echo "${*:2}" >"$1/.asked"
}

# unpack_wheel NAME: the release wheel's package in $WORK/NAME/lib.
unpack_wheel() {
    rm -rf "${WORK:?}/$1"
    "$DEV_PYTHON" -m zipfile --extract dist/*.whl "$WORK/$1/lib"
}

# build_variant NAME COMPILER [COMMAND...]: the package in $WORK/NAME/lib, built as the environment
# says. LINK_WITH goes to the linker alone. KEEP_BUILDS=1 compiles only the modules that changed.
build_variant() {
    [[ ${KEEP_BUILDS:-} ]] || rm -rf "${WORK:?}/$1"
    CC=$2 CXX=$2 LDSHARED="$2 -shared" LDCXXSHARED="$2 -shared ${LINK_WITH:-}" \
        "$DEV_PYTHON" setup.py --quiet build --build-base "$WORK/$1" --build-lib "$WORK/$1/lib" "${@:3}"
}
