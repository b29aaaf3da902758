"""What the compiler needs and the maths should not see: barriers, layouts, fast forms and version switches."""

from jaxrl_pess._backend.arrays import (
    lookup,
    lookup_or_zero,
    matmul,
    max_along,
    min_along,
    safe_divide,
    safe_sqrt,
    sum_along,
    weighted_mean,
)
from jaxrl_pess._backend.blocks import map_blocks, sum_blocks
from jaxrl_pess._backend.loops import scan_steps
from jaxrl_pess._backend.types import Device, Flags, Numbers, PyTreeDef, Scalar
