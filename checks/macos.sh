#!/usr/bin/env bash
# Builds a wheel for each Mac architecture with Zig's Clang and Apple's headers. Nothing here can run it.
source checks/common.sh
pip_into "$WORK/zig" ziglang
export ZIG_GLOBAL_CACHE_DIR=$WORK/zig/cache ZIG_LOCAL_CACHE_DIR=$WORK/zig/cache

# wheel_for MACHINE ZIG'S-NAME CONDA'S-NAME INSTRUCTION-SET
wheel_for() {
    announce "macOS: $1"
    CONDA_OVERRIDE_OSX=11.0 conda_forge "$3" --platform "$3" "python=$DEV_VERSION"
    local mac=$WORK/envs/$3
    pip_into "$mac/packages" --platform "macosx_11_0_$1" numpy
    # As python.org's Python would ask for it. check-clang has the optimiser and the other sets.
    _PYTHON_HOST_PLATFORM=macosx-10.9-universal2 ARCHFLAGS="-arch $1" \
        SETUPTOOLS_EXT_SUFFIX=".cpython-${DEV_VERSION/./}-darwin.so" \
        CXXFLAGS="-DNDEBUG -I$mac/include/python$DEV_VERSION -I$mac/packages/numpy/_core/include" \
        FASTLOSS_BUILD_ISAS=$4 FASTLOSS_BUILD_FLAGS="-O0 -fno-sanitize=undefined" \
        LINK_WITH="-undefined dynamic_lookup" \
        build_variant "$3" "$WORK/zig/ziglang/zig c++ -target $2-macos.11.0" \
        egg_info --egg-base "$WORK/$3" bdist_wheel --dist-dir "$WORK/$3"
    rm -f a.o # Zig leaves an empty one when setup.py asks for its version.
    ls "$WORK/$3"/*"-macosx_11_0_$1.whl"
}

wheel_for arm64 aarch64 osx-arm64 baseline
wheel_for x86_64 x86_64 osx-64 avx2
