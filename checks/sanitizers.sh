#!/usr/bin/env bash
# The tests under AddressSanitizer and UndefinedBehaviorSanitizer; the pool under ThreadSanitizer.
source checks/common.sh

TESTS=(
    tests/safety "${ORACLE_TESTS[@]}" tests/calls/test_{arrays,columns,conventions,errors,outputs}.py
    tests/losses/test_{curvature,hard_blocks,special}.py
    tests/linear tests/metrics
)

# Python is not built with the sanitizer, so its runtime has to be loaded first.
runtime() { echo "$(g++ -print-file-name="lib$1.so") $(g++ -print-file-name=libstdc++.so)"; }

announce "ThreadSanitizer"
g++ -std=c++17 -O1 -g -fsanitize=thread -pthread -Ifastloss/_kernels/runtime checks/pool_stress.cpp \
    -o "$WORK/pool_stress"
TSAN_OPTIONS=halt_on_error=1 "$WORK/pool_stress"

announce "AddressSanitizer and UndefinedBehaviorSanitizer"
# The widest registers reach furthest; the baseline's tails are plain loads, which ASan can see.
isas=baseline,avx2
if grep -q avx512vl /proc/cpuinfo; then isas=baseline,avx512; fi
# Without inlining, the build takes minutes less.
FASTLOSS_BUILD_ISAS=$isas FASTLOSS_BUILD_FLAGS="-Og -fno-inline -g1 -funwind-tables -UNDEBUG -fno-wrapv \
    -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all" \
    build_variant asan "${CCACHE}g++"
# Python never frees everything, so leaks are left to tests/safety/test_leaks.py.
LD_PRELOAD=$(runtime asan) PYTHONPATH=$WORK/asan/lib \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 \
    UBSAN_OPTIONS=print_stacktrace=1 \
    "$DEV_PYTHON" -m pytest -q --capture=sys -m "not unsanitized and not huge" "${@:-${TESTS[@]}}"
