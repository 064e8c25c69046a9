#!/usr/bin/env bash
# A cross-build with MinGW, tested on CPython for Windows under Wine.
source checks/common.sh
debian wine wine64 g++-mingw-w64-x86-64-posix

TESTS=(
    "${KERNEL_TESTS[@]}" tests/calls/test_determinism.py tests/safety/test_{processes,runtime}.py
    tests/metrics/test_{against_sklearn,streaming}.py
)

announce "Windows: MinGW and Wine"
CONDA_OVERRIDE_WIN=10 conda_forge windows --platform win-64 "python=$DEV_VERSION"
WINDOWS=$WORK/envs/windows
PACKAGES=$WINDOWS/Lib/site-packages
# pip reads the requirements' conditions as on Linux, so colorama is named.
pip_into "$PACKAGES" --platform win_amd64 numpy "${TEST_TOOLS[@]}" colorama scikit-learn

# MSVC's long double is a double, and so is NumPy's there.
_PYTHON_HOST_PLATFORM=win-amd64 SETUPTOOLS_EXT_SUFFIX=".cp${DEV_VERSION/./}-win_amd64.pyd" \
    CXXFLAGS="-DNDEBUG -mlong-double-64 -I$WINDOWS/include -I$PACKAGES/numpy/_core/include" \
    LINK_WITH=$WINDOWS/python${DEV_VERSION/./}.dll \
    build_variant windows "${CCACHE}x86_64-w64-mingw32-g++-posix"
if x86_64-w64-mingw32-nm -uj "$WORK"/windows/**/*.o | grep -xE '(exp|expm1|log|log1p|pow|fmax|fmin|frexp|ldexp)l'; then
    echo "a kernel computes in long double"
    exit 1
fi

# The prefix links to /, and setuptools would search that for packages but for the dot in its name.
# NumPy needs more of the C runtime than Wine's own has.
export WINEPREFIX=$WORK/.wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b" WINEPATH=$WINDOWS/Library/bin
export PYTHONPATH=$WORK/windows/lib
[[ -d $WINEPREFIX ]] || WINEDLLOVERRIDES="mscoree,mshtml=" wine winecfg -v win10

# Under Wine, Python cannot start on every kind of standard stream, but it can on pipes.
windows_python() { : | wine "$WINDOWS/python.exe" "$@" 2>&1 | cat; }
windows_python -c 'import fastloss; fastloss.show_config()' | grep -B2 -A2 "on Windows"
windows_python -m pytest -q "${@:-${TESTS[@]}}"
