#!/usr/bin/env bash
# Builds the sdist on the other Pythons, and runs the release wheel on the oldest NumPy.
source checks/common.sh

TESTS=(tests/losses/test_limits.py tests/calls/test_errors.py tests/safety/test_{guard_pages,processes,runtime}.py)

# fresh_venv NAME PYTHON REQUIREMENT...
fresh_venv() {
    "$2" -m venv --clear "$WORK/venvs/$1"
    "$WORK/venvs/$1/bin/python" -m pip install --quiet --no-compile "${@:3}"
}

test_on() {
    "$WORK/venvs/$1/bin/python" -c 'import fastloss; fastloss.show_config()'
    "$WORK/venvs/$1/bin/python" -m pytest -q "${TESTS[@]}" "${@:2}"
}

oldest=$(sed -n 's/^dependencies = \["numpy>=\([0-9.]*\)"\]$/\1/p' pyproject.toml)

declare -A PYTHONS=(
    [3.12]=python=3.12 [3.13]=python=3.13 [newest]="python>=3.14" [free-threaded]=python-freethreading
)
read -ra names <<<"${ONLY:-3.12 3.13 newest free-threaded}"

# Every environment exists before the first build, so that Cython's output serves them all.
"$DEV_PYTHON" - >"$WORK/build-requirements.txt" <<'PYTHON'
import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")
PYTHON
for name in "${names[@]}"; do
    conda_forge "$name" "${PYTHONS[$name]}"
    numpy=numpy
    [[ $name != 3.12 ]] || numpy=numpy==$oldest # One build uses the oldest NumPy's headers.
    fresh_venv "$name" "$WORK/envs/$name/bin/python" -r "$WORK/build-requirements.txt" "$numpy" \
        "${TEST_TOOLS[@]}"
done
rm -rf "$WORK/sdist" && mkdir "$WORK/sdist"
tar -xf dist/*.tar.gz -C "$WORK/sdist" --strip-components 1

for name in "${names[@]}"; do
    announce "Python $name"
    # Cython's output for the oldest NumPy serves the rest, but each Python must be able to run it.
    touch "$WORK"/sdist/fastloss/_kernels/runtime/*.pyx
    # What differs between Pythons is the same for every instruction set.
    CC=${CCACHE}gcc CXX=${CCACHE}g++ FASTLOSS_BUILD_ISAS=baseline FASTLOSS_BUILD_FLAGS=-O0 \
        "$WORK/venvs/$name/bin/python" -m pip install --quiet \
        --no-build-isolation "$WORK/sdist"
    test_on "$name"
done

announce "NumPy $oldest"
fresh_venv oldest "$DEV_PYTHON" dist/*.whl "numpy==$oldest" "${TEST_TOOLS[@]}"
test_on oldest tests/calls/test_{arrays,conventions}.py tests/safety/test_fuzz_api.py
