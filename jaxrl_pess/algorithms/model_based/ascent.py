"""Mirror ascent of a policy against the worst of a small pool of models."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import matmul, sum_along
from jaxrl_pess.algorithms.model_based.adversary import linearised_value
from jaxrl_pess.core import Policy, replace
from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.core.planning import mass_under, values_under
from jaxrl_pess.models.on_task import SetOnTask
from jaxrl_pess.ops import mirror_step
from jaxrl_pess.ops.mirror import to_probabilities

_STEPS_PER_EPOCH = 25
# The share of the way to its target that the worst model moves in a step, and how much of `usual` a step keeps.
_ADVERSARY_RATE, _MEMORY = 0.3, 0.9


class Ascent(NamedTuple):
    """A policy, and the models that it is playing against."""

    logits: Float[Array, "H S A"]
    usual: Float[Array, "H S"]
    """A running mean of how often the worst models reach each state."""
    pool: Array
    """The models' parameters."""
    values: Float[Array, " pool"]
    """The policy's value in each."""

    @staticmethod
    def start(logits: Array, pool: Array) -> "Ascent":
        return Ascent(jax.nn.log_softmax(logits), jnp.ones(logits.shape[:2]), pool, jnp.zeros(len(pool)))

    def admitting(self, parameters: Array) -> "Ascent":
        """Put a model in the place of the one that gives the policy most."""
        return self._replace(pool=self.pool.at[self.values.argmax()].set(parameters))


def ascend(models: SetOnTask, ascent: Ascent, epoch: Array, is_due: Array | bool = True) -> tuple[Ascent, Array]:
    """Take an epoch's steps, or none unless it `is_due`, and return their mean policy."""
    centre = models.estimate()

    def dynamics_of(parameters: Array) -> Operator:
        return models.model(parameters).dynamics

    def step(time: Array, carry: tuple[Ascent, Operator, Array]) -> tuple[Ascent, Operator, Array]:
        (logits, usual, pool, _), laws, total = carry
        policy = Policy(to_probabilities(logits))
        v, q = jax.vmap(lambda law: values_under(replace(centre, dynamics=law), policy))(laws)
        values = matmul(v[:, 0], centre.initial)
        worst = values.argmin()
        law, v, q = jax.tree.map(lambda x: x[worst], (laws, v, q))
        mass = mass_under(replace(centre, dynamics=law), policy)
        if not models.members.is_finite:
            here = pool[worst]
            gradient = jax.grad(lambda x: linearised_value(models.model(x), v, mass))(here)
            moved = here + _ADVERSARY_RATE * (models.members.oracle(here, gradient) - here)
            pool, laws = jax.tree.map(lambda x, new: x.at[worst].set(new), (pool, laws), (moved, dynamics_of(moved)))
        # The worst model changes from step to step. Its advantages count in proportion to how often it reaches the
        # state, as they do in the value's gradient; unweighted, they would balance at the wrong policy.
        reached = jnp.abs(sum_along(mass)) + 1e-6
        usual = jnp.where(time == 0, reached, _MEMORY * usual + (1 - _MEMORY) * reached)
        # The step falls as 1/√time, the usual rate for a minimum of functions, which has corners.
        step_size = 3 / centre.task.reward_span * jax.lax.rsqrt(1 + time.astype(float) / 10)
        logits = mirror_step(logits, (reached / usual)[..., None] * (q - v[..., None]), step_size, normalise=False)
        return Ascent(logits, usual, pool, values), laws, total + policy.table

    # The pool's laws are carried, as a step changes at most one of them.
    first, start = epoch * _STEPS_PER_EPOCH, (ascent, jax.vmap(dynamics_of)(ascent.pool), jnp.zeros_like(ascent.logits))
    ascent, _, total = jax.lax.fori_loop(first, first + is_due * _STEPS_PER_EPOCH, step, start)
    return ascent, total / _STEPS_PER_EPOCH
