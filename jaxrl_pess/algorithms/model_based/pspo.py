"""Policy optimisation with posterior sampling (Uehara and Sun, section 5)."""

import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend import Scalar, scan_steps
from jaxrl_pess.algorithms.model_based.base import ModelBased, first_logits, solution_of
from jaxrl_pess.core import InputError, Mixture, Policy, Route, Solution, field, inputs, plan, replace
from jaxrl_pess.core.planning import values_under
from jaxrl_pess.models import Fit, ModelClass
from jaxrl_pess.models.base import Draws
from jaxrl_pess.models.on_task import model_on_task
from jaxrl_pess.ops import mirror_step
from jaxrl_pess.ops.mirror import to_probabilities

# Over the rewards' spread, so that an advantage of 1% of that multiplies an action's odds by e in one update.
_STEP_SIZE = 100.0
# 2 GiB in float32.
_MOST_MIXTURE_ENTRIES = 2**29


class _Iterate(NamedTuple):
    logits: Float[Array, "H S A"]
    totals: tuple[Float[Array, "H S"], Float[Array, "H S A"]]
    """V and Q, summed over the draws that value the policy."""
    q: Float[Array, "H S A"] | None
    """Q in the last iteration's draws, if their spread is wanted: NaN before the first."""
    status: Int[Array, ""]
    """The flags of all the models drawn so far."""


class _MirrorAscent(ModelBased):
    """π ∝ π·exp(step_size·advantage), in the model that each iteration is given."""

    valuations: ClassVar[int] = 4
    """The further iterations, with no update, over which the last iterate's value is averaged."""

    iterations: int = field(static=True)
    step_size: Scalar | None
    draws: int = field(static=True)
    mixture: bool = field(static=True)

    def __init__(
        self,
        model: ModelClass | None = None,
        *,
        iterations: int = 100,
        step_size: Scalar | None = None,
        draws: int = 1,
        mixture: bool = False,
    ) -> None:
        self.model, self.is_cautious, self.mixture = model, True, bool(mixture)
        self.iterations, self.draws = inputs.as_count("iterations", iterations), inputs.as_count("draws", draws)
        self.step_size = None if step_size is None else inputs.as_positive("step_size", step_size)

    def models_for(self, fit: Fit, key: Array | None, count: int) -> tuple[Draws, Route]:
        """Return the models of all the iterations, and the approximation behind them."""
        return fit.samples(_required(key), count), fit.sampling_route

    def learn(self, fit: Fit, key: Array | None, spread: Array) -> Solution:
        start = jax.nn.log_softmax(first_logits(fit, self.is_cautious))
        eligible, count = start > -jnp.inf, self.iterations + (1 if self.mixture else self.valuations)
        if self.mixture and self.iterations * eligible.size > _MOST_MIXTURE_ENTRIES:
            raise InputError(f"A mixture holds at most {_MOST_MIXTURE_ENTRIES:,} probabilities. Use the last iterate.")
        (seeds, model_of), route = self.models_for(fit, key, count * self.draws)
        step_size = _STEP_SIZE / spread if self.step_size is None else self.step_size
        is_wary = self.is_cautious and fit.extrapolates

        def iterate(carry: _Iterate, at: tuple[Array, Array, Array]) -> tuple[_Iterate, Array | None]:
            """Value the policy in fresh draws. `updates` is 1 or 0, and `share` is their weight in the totals."""
            (logits, totals, earlier, status), (seeds, updates, share) = carry, at

            def values(seed: Array) -> tuple[Array, Array, Array]:
                mdp = model_on_task(fit.task, model_of(seed))
                return *values_under(mdp, Policy(to_probabilities(logits))), jnp.int32(mdp.status)

            if self.draws == 1:
                v, q, flags = values(seeds[0])
            else:
                v, q, flags = jax.vmap(values)(seeds)
                v, q, flags = v.mean(axis=0), q.mean(axis=0), flags.max()
            # Q is the advantage but for a constant in each state, which the update ignores.
            worth = q if earlier is None else self._less_doubt(q, earlier)
            logits = mirror_step(logits, worth, updates * step_size, normalise=False)
            totals = totals[0] + share * v, totals[1] + share * q
            return _Iterate(logits, totals, q if is_wary else None, status | flags), logits if self.mixture else None

        # The policy has not learned from the draw that values it, so these averages estimate posterior means.
        number = np.arange(count)
        is_valued = number >= (1 if self.mixture else self.iterations)
        schedule = (jnp.asarray(x, float) for x in (number < self.iterations, is_valued / is_valued.sum()))
        seeds = seeds.reshape(count, self.draws, *seeds.shape[1:])
        totals = jnp.zeros(eligible.shape[:2]), jnp.zeros(eligible.shape)
        first = _Iterate(start, totals, jnp.full(eligible.shape, jnp.nan) if is_wary else None, jnp.int32(0))
        (last, (v, q), _, status), iterates = scan_steps(iterate, first, (seeds, *schedule), count)

        def scores(logits: Array) -> Array:
            """A regression cannot fit −inf, so a barred action is put well below the least likely of the others."""
            return jnp.where(eligible, logits, jnp.where(eligible, logits, 0).min(axis=-1, keepdims=True) - 10)

        solution = solution_of(fit, to_probabilities(last), v, q, "estimate", status, scores(last))
        if self.mixture:
            components = jax.vmap(lambda logits: fit.policy(to_probabilities(logits), scores(logits)))(iterates[:-1])
            solution = replace(solution, policy=Mixture(components))
        return replace(solution, route=route)

    def _less_doubt(self, q: Array, earlier: Array) -> Array:
        """Subtract √(2 ln A) posterior standard deviations. Two normal draws lie 2/√π of one apart, on average."""
        deviation = jnp.nan_to_num(jnp.abs(q - earlier)) * math.sqrt(self.draws * math.pi) / 2
        return q - math.sqrt(2 * math.log(q.shape[-1])) * deviation


class PSPO(_MirrorAscent):
    """PS-PO with defaults that need no tuning. It needs a key. The value estimates the policy's posterior mean value.

    Args:
        model: By default `Tabular()`, or `GP()` if states are continuous.
        iterations: How many updates to make.
        step_size: By default 100 over the spread of the rewards that are known or logged.
        draws: Posterior draws in each iteration, whose advantages are averaged.
        mixture: Return the uniform `Mixture` of the iterates, not the last.
    """

    __init__ = _MirrorAscent.__init__  # or a type checker would expect one argument for each field

    @staticmethod
    def paper(
        model: ModelClass | None = None, *, iterations: int, step_size: Scalar, draws: int = 1, mixture: bool = False
    ) -> "PSPO":
        """Return Algorithm 2 to the letter. Its theorem needs a step size below 1/(2H)."""
        algorithm = PSPO(model, iterations=iterations, step_size=step_size, draws=draws, mixture=mixture)
        return replace(algorithm, is_cautious=False)


class PolicyGradient(_MirrorAscent):
    """PS-PO's updates in the estimated model alone: the baseline of section 5.1. Its value errs upwards."""

    valuations = 1

    def __init__(
        self, model: ModelClass | None = None, *, iterations: int = 100, step_size: Scalar | None = None
    ) -> None:
        super().__init__(model, iterations=iterations, step_size=step_size)
        self.is_cautious = False

    def models_for(self, fit: Fit, key: Array | None, count: int) -> tuple[Draws, Route]:
        return Draws(jnp.zeros(count), lambda _: fit.estimate()), fit.route


class OneSample(ModelBased):
    """Plan in one posterior draw: the warm-up of section 5.2.1. It needs a key. Its value errs upwards."""

    def __init__(self, model: ModelClass | None = None) -> None:
        self.model, self.is_cautious = model, False

    def learn(self, fit: Fit, key: Array | None, spread: Array) -> Solution:
        best = plan(model_on_task(fit.task, fit.sample(_required(key))))
        assert best.v is not None and best.q is not None
        solution = solution_of(fit, best.policy.table, best.v, best.q, "estimate", best.status)
        return replace(solution, route=fit.sampling_route)


def _required(key: Array | None) -> Array:
    if key is None:
        raise InputError("This algorithm draws from a posterior. Call solve(..., key=jax.random.key(0)) or the like.")
    return key
