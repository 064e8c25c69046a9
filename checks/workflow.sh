#!/usr/bin/env bash
# Lints the GitHub workflow and these scripts, and has cibuildwheel read its configuration.
source checks/common.sh

announce "workflow and cibuildwheel configuration"
conda_forge linters actionlint shellcheck
export PATH=$WORK/envs/linters/bin:$PATH
actionlint .github/workflows/*.yml
shellcheck --external-sources checks/**/*.sh .ci/run

for target in linux:x86_64 linux:aarch64 macos:x86_64 macos:arm64 windows:AMD64; do
    "$DEV_PYTHON" -m cibuildwheel --print-build-identifiers \
        --platform "${target%:*}" --archs "${target#*:}" | xargs | grep cp311
done
