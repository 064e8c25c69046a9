#!/usr/bin/env bash
# Stands in for Clang, and compiles AVX-512 source for a CPU that has only AVX2.
#
# Clang turns most intrinsics into LLVM's operations on vectors of any length, which LLVM can spread
# over two registers. The few others become calls to instructions.cpp.
set -euo pipefail
read -ra clang <<<"${CLANG:?}"

if [[ " $* " != *" -mavx512f "* || " $* " == *" c++-header "* ]]; then
    exec "${clang[@]}" "$@" '-D__builtin_cpu_supports(feature)=1'
fi

object=$(sed -E 's/.* -o ([^ ]+).*/\1/' <<<"$*")
"${clang[@]}" "$@" -S -emit-llvm -Xclang -disable-llvm-passes -Wno-unused-command-line-argument -o - |
    sed -E '/@llvm\.x86\.avx512\./ { s/@llvm\.x86\.avx512\./@avx512./; s/ immarg//g }
            /^attributes / s/\+avx512[a-z]+,//g' |
    "${clang[-1]}" -x ir -O1 -fPIC -ffp-contract=off -c - -o "$object"
