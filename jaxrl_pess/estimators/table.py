"""One mean for each state and action."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Flags, Scalar, safe_divide
from jaxrl_pess._backend.layout import stored
from jaxrl_pess.estimators.experience import Targets
from jaxrl_pess.estimators.protocol import Estimate, Estimator
from jaxrl_pess.ops import count_bonus


class Table(Estimator):
    """Ridge regression on one-hot features, which needs only counts and sums."""

    @property
    def is_centred(self) -> bool:
        return False

    def fit(self, count: Array, ridge: Scalar) -> tuple[Scalar, Flags]:
        # The counts come again with each step's targets, from the same pass over the rows.
        return ridge, 0

    def predict(self, fit: Scalar, targets: Targets) -> Estimate:
        count, total, squares = targets
        return Estimate(
            mean=safe_divide(total, count + fit),
            width=count_bonus(count, fit),
            coverage=count,
            residual_squares=squares - stored(total * safe_divide(total, count)).sum(),
            degrees_of_freedom=jnp.sum(jnp.maximum(count - 1, 0)),
        )
