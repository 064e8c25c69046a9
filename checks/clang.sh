#!/usr/bin/env bash
# The nearest that Linux comes to macOS: Clang, libc++, and a long double that is only a double.
source checks/common.sh
debian clang-16 libc++-16-dev libc++abi-16-dev

announce "Clang, libc++, 64-bit long double"
CC=clang-16 CXX=clang++-16 LDSHARED="clang++-16 -shared" LDCXXSHARED="clang++-16 -shared" \
    FASTLOSS_BUILD_FLAGS="-stdlib=libc++ -mlong-double-64 -include checks/narrow_long_double.h" \
    build_variant clang
if nm -Duj "$WORK"/clang/lib/fastloss/_kernels/**/*.so | grep -E '^[a-z0-9]+l@GLIBC' | grep -v ^ceil@; then
    echo "these need a line in checks/narrow_long_double.h"
    exit 1
fi
echo 'import numpy; numpy.longdouble = numpy.float64' >"$WORK/clang/lib/sitecustomize.py"
PYTHONPATH=$WORK/clang/lib "$DEV_PYTHON" -m pytest -q "${@:-${ORACLE_TESTS[@]}}"
