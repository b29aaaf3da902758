"""Classes that can be listed: any finite one (Theorem 1), and low-rank ones from finite Φ and Ψ (Theorem 2)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_pess._backend import Flags, Scalar, matmul, safe_divide
from jaxrl_pess.core import MDP, Dataset, InputError, RadiusKind, Status, Task, first_cause, inputs, require
from jaxrl_pess.core.dynamics import Columns, Dense, Operator
from jaxrl_pess.models.base import ConfidenceSet, Fit, ModelClass, ParametricFit
from jaxrl_pess.models.finite.counted import Counted, count_for_class
from jaxrl_pess.models.finite.tables import check_entries, read_distributions, true_model


class _Listed(ModelClass):
    """Finitely many models. One whose `log_prior` is −inf is no member."""

    is_shift_invariant = True
    members: Columns
    """Its arrays have a further leading axis, of members."""
    log_prior: Float[Array, " members"]
    status: Flags

    def fit(self, task: Task, data: Dataset, is_cautious: bool = True) -> Fit:
        states = self.members.num_states
        log = count_for_class(task, data, is_cautious, (states, self.members.probability.shape[-1] // states))
        # Against the empirical law, the terms are small enough to add up in float32.
        empirical = safe_divide(log.counts, log.counts.sum(axis=1, keepdims=True))
        ratios = jnp.where(log.counts[None] > 0, safe_divide(self.members.dense()[:, 0], empirical[None]), 1)
        likelihood = jnp.where(self.log_prior > -jnp.inf, jnp.sum(log.counts[None] * jnp.log(ratios), (1, 2)), -jnp.inf)
        status = log.status | require(likelihood.max() > -jnp.inf, Status.ZERO_LIKELIHOOD)
        family = _Shortlist(0.0, log, self, likelihood.argmax().astype(jnp.int32))
        return _ListedFit(log.task, log.coverage, first_cause(self.status, status), family, likelihood)

    def draw(self, key: Array, task: Task) -> MDP:
        return true_model(task, self.member(jax.random.categorical(key, self.log_prior)).dense(), self.status)

    def num_rivals(self, task: Task) -> int:
        return len(self.log_prior)

    def rival(self, key: Array, truth: MDP, index: Array) -> MDP:
        rows = jnp.where(self.log_prior[index] > -jnp.inf, self.member(index).dense(), truth.dynamics.dense())
        return MDP.of(truth.task, Dense(truth.num_states, rows), truth.mean_rewards)

    def member(self, index: Array) -> Columns:
        return jax.tree.map(lambda x: x[index], self.members)


class Finite(_Listed):
    """A list of models, one of which is true.

    Args:
        transitions: [M, S, A, S].
        prior: [M], the chance of each; equal by default.
    """

    def __init__(self, transitions: ArrayLike, prior: ArrayLike | None = None) -> None:
        table, self.status = read_distributions("transitions", transitions, "M, S, A, S")
        check_entries(table.size)
        self.members = Columns(table.shape[1], table.reshape(len(table), 1, -1, table.shape[1]).mT)
        equal = np.full(len(table), 1 / len(table))
        chances, flags = read_distributions("prior", equal if prior is None else prior, "M")
        self.log_prior, self.status = jnp.log(inputs.as_shape("prior", chances, table.shape[:1])), self.status | flags


class LowRank(_Listed):
    """P(s′ | s, a) ∝ φ(s, a)·μ(s′), for an unknown φ in Φ and μ in Ψ, all equally likely.

    A combination that gives some pair a negative probability, or none at all, is left out.

    Args:
        features: Φ, as [m, S, A, d].
        emissions: Ψ, as [k, d, S].
    """

    def __init__(self, features: ArrayLike, emissions: ArrayLike) -> None:
        phi = jnp.asarray(inputs.as_floats("features", features))
        mu = jnp.asarray(inputs.as_floats("emissions", emissions))
        if phi.ndim != 4 or mu.shape[1:] != (phi.shape[3], phi.shape[1]) or 0 in (*phi.shape, *mu.shape):
            raise InputError(f"features {phi.shape} and emissions {mu.shape} must be [m, S, A, d] and [k, d, S].")
        states, count = phi.shape[1], len(phi) * len(mu)
        check_entries(count * states * phi.shape[2] * states)
        weights, laws = jnp.repeat(jax.lax.collapse(phi, 1, 3), len(mu), axis=0), jnp.tile(mu, (len(phi), 1, 1))
        totals = matmul(weights, laws.sum(axis=2, keepdims=True))
        self.members = Columns(states, safe_divide(weights, totals).mT[:, None], laws[:, None])
        is_valid = (totals > 0).all(axis=(1, 2)) & (self.members.dense() >= 0).all(axis=(1, 2, 3))
        self.log_prior = jnp.where(is_valid, 0.0, -jnp.inf)
        self.status = require(
            is_valid.any() & jnp.isfinite(phi).all() & jnp.isfinite(mu).all(),
            Status.BAD_MODEL,
            lambda: "Features and emissions must be finite, and some combination must give no negative probability.",
        )


class _Least(Operator):
    """Each pair takes the worst of the members that are inside the set."""

    members: Columns
    is_inside: Bool[Array, "1 members"]

    def expect(self, values: Array) -> Array:
        expected = jax.vmap(lambda member: member.expect(values))(self.members)
        return jnp.where(self.is_inside[:, None, None], expected, jnp.inf).min(axis=0)


class _Shortlist(ConfidenceSet):
    """The parameter is a member's index, and `best` is the estimate's."""

    is_finite = True
    log: Counted
    listed: _Listed
    best: Int[Array, ""]

    def centre(self) -> Array:
        return self.best

    def model(self, parameters: Array) -> MDP:
        return MDP.of(self.log.task, self.listed.member(parameters), self.log.rewards)

    @property
    def num_starts(self) -> int:
        return len(self.listed.log_prior)

    def start(self, key: Array, index: Array) -> Array:
        return jnp.where(self._is_inside()[index], index, self.best).astype(jnp.int32)

    def relaxed(self) -> MDP:
        members = jax.tree.map(lambda x: x.swapaxes(0, 1), self.listed.members)
        return MDP.of(self.log.task, _Least(members.num_states, members, self._is_inside()[None]), self.log.rewards)

    def deviation(self) -> Array:
        return jnp.where(self._is_inside()[:, None], self._gaps(), 0).max(axis=0).reshape(self.log.coverage.shape)

    def distances(self) -> Float[Array, " members"]:
        """Return what the radius limits, for each member."""
        distances = jnp.where(self.listed.log_prior > -jnp.inf, matmul(self._gaps() ** 2, self.log.share), jnp.inf)
        return distances.at[self.best].set(0)

    def _gaps(self) -> Float[Array, "members S*A"]:
        """Return each member's L1 distance from the estimate, at each pair."""
        rows = self.listed.members.dense()[:, 0]
        return jnp.abs(rows - rows[self.best][None]).sum(axis=-1)

    def _is_inside(self) -> Bool[Array, " members"]:
        # The default radius is some member's own distance, which rounding must not exclude.
        return self.distances() <= self.radius * (1 + 1e-5)


class _ListedFit(ParametricFit[_Shortlist]):
    likelihood: Float[Array, " members"]
    """Its logarithm, up to a constant."""

    def sample(self, key: Array) -> MDP:
        log_posterior = self.family.listed.log_prior + self.likelihood - self.likelihood.max()
        return self.family.model(jax.random.categorical(key, log_posterior))

    def radius(self, key: Array, failure_probability: Scalar) -> tuple[Array, RadiusKind]:
        """Each likelihood ratio to the truth has mean at most 1, so none is above M/δ except with probability δ."""
        is_plausible = self.likelihood >= self.likelihood.max() - jnp.log(len(self.likelihood) / failure_probability)
        return jnp.where(is_plausible, self.family.distances(), 0).max(), "proved"

    def corollary_radius(self, failure_probability: Scalar, constant: Scalar) -> Array:
        return constant * jnp.log(len(self.likelihood) / failure_probability) / self.family.log.counts.sum()
