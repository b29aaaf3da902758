"""Pure array kernels. Each takes one example, and works under `jit`, `vmap`, `grad` and `shard_map`."""

from jaxrl_pess._backend.packed import packed_inverse, packed_outer, packed_quadratic, unpack
from jaxrl_pess._batch.batch import batch
from jaxrl_pess.ops.bonus import count_bonus, elliptical_bonus, explained_variance
from jaxrl_pess.ops.induction import backward_induction, greedy
from jaxrl_pess.ops.mirror import mirror_step
from jaxrl_pess.ops.random.alias import alias_draw, alias_table
from jaxrl_pess.ops.random.binomial import binomial, multinomial
from jaxrl_pess.ops.random.bits import keys, random_bits, to_uniform
from jaxrl_pess.ops.random.gamma import dirichlet, log_gamma
from jaxrl_pess.ops.ridge import ridge_factor, ridge_gram, ridge_solve, whitener
from jaxrl_pess.ops.spectral import psd_roots
from jaxrl_pess.ops.tally import sum_by, tally
from jaxrl_pess.ops.transport import least_expectation, worst_rows

__all__ = [
    "alias_draw",
    "alias_table",
    "backward_induction",
    "batch",
    "binomial",
    "count_bonus",
    "dirichlet",
    "elliptical_bonus",
    "explained_variance",
    "greedy",
    "keys",
    "least_expectation",
    "log_gamma",
    "mirror_step",
    "multinomial",
    "packed_inverse",
    "packed_outer",
    "packed_quadratic",
    "psd_roots",
    "random_bits",
    "ridge_factor",
    "ridge_gram",
    "ridge_solve",
    "sum_by",
    "tally",
    "to_uniform",
    "unpack",
    "whitener",
    "worst_rows",
]
