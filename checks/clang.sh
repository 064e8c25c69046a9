#!/usr/bin/env bash
# Clang and libc++, as on macOS. This build runs its AVX-512 kernels on any CPU with AVX2.
source checks/common.sh
debian clang-16 libc++-16-dev libc++abi-16-dev

TESTS=(
    "${KERNEL_TESTS[@]}" tests/safety/test_guard_pages.py tests/calls/test_{arrays,determinism}.py
    tests/linear/test_objective.py
)

announce "Clang and libc++: SSE2, AVX2, and a model of AVX-512"
export CLANG="${CCACHE}clang++-16"
checks/avx512/compile.sh -std=c++17 -O2 -fPIC -mavx512f -c checks/avx512/instructions.cpp \
    -o "$WORK/avx512.o"
FASTLOSS_BUILD_FLAGS=-stdlib=libc++ LINK_WITH=$WORK/avx512.o build_variant clang checks/avx512/compile.sh
export PYTHONPATH=$WORK/clang/lib
"$DEV_PYTHON" -c 'import fastloss; fastloss.show_config()' | grep "set *avx512 "
"$DEV_PYTHON" -m pytest -q "${@:-${TESTS[@]}}"
