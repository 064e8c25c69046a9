# Losses of a row with no logarithm in them. One module holds them all, to share the loop's code.

from fastloss._kernels.block cimport CHECK, Block
from fastloss._kernels.loops.rows.walk cimport Rows, Walk
from fastloss._kernels.simd cimport *


include "groups.pxi"
include "margins.pxi"
include "vectors.pxi"
include "ensembles.pxi"


cdef Lanes group_losses(const Settings* settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    if rows.block.order == CHECK:
        return rows.zero
    if settings.formula == MULTICLASS_HINGE:
        return multiclass_hinge(walk, rows)
    if settings.formula == COSINE_DISTANCE:
        return cosine_distance(walk, rows)
    if settings.formula == TRIPLET:
        return triplet(settings, walk, rows)
    return ensemble_crps(settings, walk, rows)


cdef void run(const Settings* settings, Block* block) noexcept nogil:
    run_block(settings, block)
