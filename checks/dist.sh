#!/usr/bin/env bash
# The sdist, a wheel made from it and repaired, and the limits on size and build time.
source checks/common.sh

announce "sdist and wheel"
rm -rf dist "$WORK/unrepaired"
TIMEFORMAT='%0R %0U %0S'
{ time CCACHE_DISABLE=1 env -u CC -u CXX -u CYTHON_CACHE_DIR -u FASTLOSS_BUILD_ISAS -u FASTLOSS_BUILD_FLAGS \
    "$DEV_PYTHON" -m build --outdir "$WORK/unrepaired" >"$WORK/dist.log" 2>&1; } 2>"$WORK/dist.time" ||
    { tail -40 "$WORK/dist.log"; exit 1; }
PATH=$(dirname "$DEV_PYTHON"):$PATH auditwheel repair --strip -z 9 -w dist "$WORK"/unrepaired/*.whl
mv "$WORK"/unrepaired/*.tar.gz dist

read -r wall user system <"$WORK/dist.time"
cpu=$((user + system))
bytes=$(stat -c %s dist/*.whl)
echo "wheel: $bytes bytes; clean build: $wall s of wall time, $cpu s of CPU on $(nproc) cores"
((bytes < 5000000)) || { echo "the wheel is over 5 MB"; exit 1; }
# On a busy machine, the CPU time still bounds what an idle one would take.
((wall < 240 || cpu < 240)) || { echo "the build took over 4 minutes"; exit 1; }
