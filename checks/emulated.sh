#!/usr/bin/env bash
# The release wheel on two older x86 CPUs, and a cross-build on Arm, under QEMU.
source checks/common.sh
debian qemu-user g++-aarch64-linux-gnu

# Every loss and option. The oracle's longer cases would take an hour under emulation.
TESTS=(tests/losses/test_losses.py::test_{reductions_and_weights,wide_ranges} tests/losses/test_limits.py::test_limit)

# emulate ISA QEMU-COMMAND...
emulate() {
    local isa=$1
    shift
    "$@" -c 'import fastloss; fastloss.show_config()' | tee "$WORK/config.log"
    grep -q "set *$isa " "$WORK/config.log"
    if FASTLOSS_ISA=avx512 "$@" -c 'import fastloss' 2>"$WORK/refusal.log"; then exit 1; fi
    grep "^ValueError: FASTLOSS_ISA is 'avx512'" "$WORK/refusal.log"
    "$@" -m pytest -q --durations=3 -m "not unsanitized" "${TESTS[@]}"
}

x86() {
    # NumPy on the reference BLAS, so that an illegal instruction can only be one of ours.
    conda_forge x86 "python=$DEV_VERSION" numpy scipy "libblas=*=*netlib" hypothesis mpmath pytest
    unpack_wheel x86
    X86_PYTHON=$WORK/envs/x86/bin/python

    announce "Nehalem: no AVX"
    PYTHONPATH=$WORK/x86/lib emulate baseline qemu-x86_64 -cpu Nehalem "$X86_PYTHON"

    announce "Haswell: AVX2, no AVX-512"
    HASWELL=Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid # Less what only a kernel would use.
    PYTHONPATH=$WORK/x86/lib emulate avx2 qemu-x86_64 -cpu "$HASWELL" "$X86_PYTHON"

    announce "Haswell, where the operating system does not save AVX registers"
    PYTHONPATH=$WORK/x86/lib qemu-x86_64 -cpu "$HASWELL,-xsave" "$X86_PYTHON" \
        -c 'import fastloss; fastloss.show_config()' | grep "set *baseline "
}

arm() {
    announce "aarch64: NEON"
    # The x86 kernels meet the guard pages natively. These tests also reach every other module.
    TESTS+=(tests/safety/test_guard_pages.py::test_tails_stay_inside)
    conda_forge arm --platform linux-aarch64 "python=$DEV_VERSION"
    ARM=$WORK/envs/arm
    pip_into "$ARM/packages" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        numpy "${TEST_TOOLS[@]}"
    _PYTHON_HOST_PLATFORM=linux-aarch64 \
        SETUPTOOLS_EXT_SUFFIX=".cpython-${DEV_VERSION/./}-aarch64-linux-gnu.so" \
        CXXFLAGS="-DNDEBUG -I$ARM/include/python$DEV_VERSION -I$ARM/packages/numpy/_core/include" \
        build_variant arm "${CCACHE}aarch64-linux-gnu-g++"
    aarch64-linux-gnu-objdump -dC "$WORK"/arm/lib/fastloss/_kernels/**/*.so >"$WORK/arm/code.txt"
    if grep -m3 -P '\tbl\t.*xsimd::kernel::(wrap|bitwise_cast|detail::bitwise)' "$WORK/arm/code.txt"; then
        echo "NEON intrinsics were compiled as calls"
        exit 1
    fi
    PYTHONPATH=$WORK/arm/lib:$ARM/packages emulate baseline \
        qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$ARM/bin/python"
}

for part in ${ONLY:-x86 arm}; do "$part"; done
