"""What planning and learning return."""

from typing import Generic, Literal, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrl_pess._backend import Flags
from jaxrl_pess.core.acting import AbstractPolicy
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import Module, field, replace
from jaxrl_pess.core.status import SolveError, Status

Kind = Literal["exact", "estimate", "penalised estimate"]
Route = Literal["exact", "nystrom", "mcmc", "learned", "grid", "rollouts"]
RadiusKind = Literal["given", "corollary", "proved", "calibrated", "approximate"]


P = TypeVar("P", bound=AbstractPolicy, covariant=True)


class Solution(Module, Generic[P]):
    """A policy and its values. If `status` is not 0, they are all NaN."""

    value: Float[Array, ""]
    """The value from the start distribution. `kind` says what sort of number it is."""
    v: Float[Array, "H S"] | None
    q: Float[Array, "H S A"] | None
    """With continuous states `v` and `q` are None."""
    policy: P
    """A `Policy`; with continuous states, a `ContinuousPolicy`; or a `Mixture` of either."""
    status: Int[Array, ""]
    kind: Kind = field(static=True)
    estimate: Float[Array, "H S A"] | None = None
    """The estimated Bellman backup of `v`, before the penalty and the clip."""
    penalty: Float[Array, "H S A"] | None = None
    route: Route = field(static=True, default="exact")
    """Which approximation was used, if any."""
    lower: Float[Array, ""] | None = None
    """No model in the confidence set gives the policy less than this."""
    upper: Float[Array, ""] | None = None
    """No policy is sure of more than this in every model of the confidence set."""
    worst_model: MDP | None = None
    """The `MDP` in the confidence set that was found to give the policy least."""
    radius: Float[Array, ""] | None = None
    radius_kind: RadiusKind | None = field(static=True, default=None)

    @property
    def ok(self) -> Bool[Array, ""]:
        return self.status == 0

    def check(self) -> Self:
        """Return this solution, or raise `SolveError` with the cause and the remedy. Call it outside `jit`."""
        status = np.asarray(self.status)
        if not status.any():
            return self
        advice = Status(int(np.bitwise_or.reduce(status, axis=None))).advice
        if status.ndim:
            first = ", ".join(map(str, np.argwhere(status)[0]))
            advice = (
                f"{np.count_nonzero(status)} of {status.size} solutions failed, the first at index {first}. {advice}"
            )
        raise SolveError(advice)

    def flag(self, status: Flags) -> Self:
        """Add flags, and blank the results if any is set: `argmax` would turn a NaN into a plausible policy."""
        status = jnp.int32(self.status | status)
        status = jnp.where((status == 0) & ~jnp.isfinite(self.value), jnp.int32(Status.NOT_FINITE), status)

        numbers = {name: getattr(self, name) for name in ("value", "v", "q", "estimate", "penalty", "lower", "upper")}
        blanked = jax.tree.map(lambda x: jnp.where(status == 0, x, jnp.nan), numbers)
        return replace(self, **blanked, policy=self.policy.unless_failed(status == 0), status=status)
