"""Run by test_batch.py, because the number of devices is fixed when JAX starts."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

import jaxrl_pess as jp

jax.config.update("jax_num_cpu_devices", 4)
mdp, features = jp.envs.random_linear(jax.random.key(0), 5, 2, horizon=3, dimension=3)
ending = jp.MDP(mdp.transitions, mdp.rewards, mdp.initial, 3, terminal=np.arange(5) == 4)
behaviour = jp.envs.uniform(mdp)


def trial(key):
    data = jp.collect(key, ending, behaviour, 2000)
    solutions = [
        jp.solve(a, ending.task, data) for a in (jp.PEVI(), jp.PEVI.paper(jp.estimators.Linear(features), beta=1))
    ]
    x = jax.random.normal(key, (6, 2))
    factor = jp.ops.ridge_factor(jp.ops.ridge_gram(x, jnp.ones(6), 1.0))
    kernels = (
        jp.ops.elliptical_bonus(factor, x)[0]
        + jp.ops.ridge_solve(factor, x[0])[0]
        + jp.ops.mirror_step(x, x, 1.0)[0, 0]
    )
    mass = jp.occupancy(ending, solutions[0].policy).sum()
    return jnp.stack(
        [solutions[0].value, solutions[1].value, jp.suboptimality(ending, solutions[0].policy), mass, kernels]
    )


keys = jp.keys(0, 12)
expected = jax.jit(jax.vmap(trial))(keys)
assert np.isfinite(expected).all()
np.testing.assert_allclose(jp.batch(trial, chunk=2)(keys[:11]), expected[:11], atol=1e-4)
split = PartitionSpec("devices")
sharded = jax.shard_map(
    jax.vmap(trial), mesh=Mesh(np.array(jax.devices()), ("devices",)), in_specs=split, out_specs=split
)
np.testing.assert_allclose(jax.jit(sharded)(keys), expected, atol=1e-4)
