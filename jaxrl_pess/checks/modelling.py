"""The laws of what describes dynamics: model classes, their confidence sets, and simulators."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrl_pess.checks.contract import TOLERANCE, Contract, Results, Trial
from jaxrl_pess.checks.problem import problem
from jaxrl_pess.core import MDP, Dataset, InputError, Status, Task
from jaxrl_pess.core.planning import expected_next
from jaxrl_pess.models import ConfidenceSet, Fit, ModelClass
from jaxrl_pess.models.on_task import fit_on_task, model_on_task
from jaxrl_pess.simulate.collect import collect
from jaxrl_pess.simulate.simulator import Simulator

# How many members of a set, value functions and episodes are tried.
_MEMBERS, _VALUES, _EPISODES = 16, 32, 256


def model_class(subject: ModelClass, *, task: Task | None = None, data: Dataset | None = None) -> None:
    """Check a model class: its fit is traceable and pure, respects weights and padding, and gives valid models.

    Args:
        task: One that the class describes. By default a tiny one with finitely many states.
        data: A log that the class could produce. By default a random one, in which no episode terminates.
    """
    contract, (task, data) = Contract(subject, ModelClass), problem(task, data, may_end=False)

    def compute(own: ModelClass, trial: Trial) -> Results:
        task, log, key = trial
        fit = own.fit(task, log, True)
        contract.require(isinstance(fit, Fit), "returns a Fit", "Return an instance of a subclass of jp.models.Fit.")
        fit = fit_on_task(task, log, fit)
        pairs = fit.task.num_states, fit.task.num_actions
        contract.require_shape("coverage", fit.coverage, (1, *pairs), (task.horizon, *pairs))
        models = {"estimate": fit.estimate(), "sample": fit.sample(key)}
        results = {"status": jnp.asarray(fit.status), "coverage": fit.coverage}
        results["approximate"] = jnp.array(fit.route != "exact")
        for name, model in models.items():
            contract.require(isinstance(model, MDP), "models are valid", f"Return a jp.MDP from `{name}`.")
            results[name], results[f"{name}'s status"] = _backups(model_on_task(fit.task, model))
        return results

    results = contract.learn(compute, task, data)
    contract.require_ok(results["estimate's status"] | results["sample's status"], "models are valid")
    contract.require(results["coverage"] >= 0, "coverage is at least 0", "Give 0 where the log says nothing.")


def confidence_set(subject: ConfidenceSet) -> None:
    """Check a set, such as `model.fit(task, data).confidence_set(0.1)`, on its centre and the members that it finds."""
    contract = Contract(subject, ConfidenceSet)

    def compute(own: ConfidenceSet, key: Array) -> Results:
        centre, deviation = jnp.asarray(own.centre()), own.deviation()
        task, gradients = own.model(centre).task, jax.random.normal(key, (_MEMBERS, *centre.shape))
        pairs = task.num_states, task.num_actions
        contract.require_shape("The result of `deviation`", deviation, (1, *pairs), (task.horizon, *pairs))
        contract.require_shape("The result of `start`", jax.eval_shape(own.start, key, 0), centre.shape)
        if own.is_finite:
            found = jax.vmap(own.start, (None, 0))(key, jnp.arange(own.num_starts))
        else:
            found = jax.vmap(own.oracle, (None, 0))(centre, gradients)
        members = jnp.concatenate([centre[None], found])
        backups, status = jax.lax.map(lambda parameters: _backups(own.model(parameters)), members)
        # Between two laws, the mean of a number differs by at most half of its range times their L1 distance.
        low, high = task.target_range(with_rewards=False)
        reach, relaxed = deviation * (high - low)[:, None, None] / 2, _backups(own.relaxed())[0]
        return dict(members=members, gradients=gradients, status=status, model=backups, relaxed=relaxed, reach=reach)

    results = contract.run(compute, jax.random.key(0))[0]
    members, backups = results["members"], results["model"]
    contract.require_ok(results["status"], "members are valid models")
    if subject.is_finite:
        is_listed = any(np.array_equal(members[0], member) for member in members[1:])
        contract.require(is_listed, "the centre is in the set", "Let `start` give every member, the centre too.")
    else:
        change = (results["gradients"] * (members[1:] - members[:1])).reshape(_MEMBERS, -1).sum(axis=1)
        moves = change.min() < 0 or not results["reach"].any()
        remedy = "Return the member with the least Σ gradient·parameters, which is at most the centre's."
        contract.require(moves and change.max() <= -TOLERANCE * change.min(), "the oracle lowers the cost", remedy)
    slack, excess = TOLERANCE * np.abs(backups).max(), (results["relaxed"] - backups.min(axis=0)).max()
    remedy = f"A backup is {excess:.3g} above a member's. Let each pair take its own worst law."
    contract.require(excess <= slack, "`relaxed` is below every member", remedy)
    is_within = np.abs(backups - backups[:1]).max(axis=(0, 1)) <= results["reach"] + slack
    remedy = "Return at least Σ|P − P̂| over next states, which is twice the total variation."
    contract.require(is_within, "`deviation` bounds every member", remedy)


def simulator(subject: Simulator) -> None:
    """Check a simulator: it is traceable and pure, states keep their shape, and rewards stay in the task's range."""
    contract, task = Contract(subject, Simulator), subject.task
    contract.require(task.is_continuous, "states are vectors", "Give its task num_states=None, or build a jp.MDP.")

    def compute(own: Simulator, key: Array) -> Results:
        reset_key, step_key = jax.random.split(key)
        state = jnp.asarray(own.reset(reset_key))
        is_vector = state.ndim == 1 and jnp.issubdtype(state.dtype, jnp.floating)
        contract.require(is_vector, "states are vectors", f"`reset` gives {jax.typeof(state)}; return floats [dim].")
        action = jax.random.randint(key, (), 0, task.num_actions, jnp.int32)
        outcome = own.step(step_key, state, action)
        is_triple = isinstance(outcome, tuple) and len(outcome) == 3
        contract.require(is_triple, "shapes", "Return (next_state, reward, terminated) from `step`.")
        next_state, reward, ended = map(jnp.asarray, outcome)
        remedy = f"`reset` gives {jax.typeof(state)} and `step` {jax.typeof(next_state)}; make them the same."
        contract.require((next_state.shape, next_state.dtype) == (state.shape, state.dtype), "shapes", remedy)
        contract.require_shape("The reward", reward, ())
        contract.require(ended.shape == () and ended.dtype == bool, "shapes", "Return one boolean for `terminated`.")
        return {"start": state, "next state": next_state, "reward": reward, "ending": ended}

    contract.run(compute, jax.random.key(0))
    uniform = jnp.full(task.num_actions, 1 / task.num_actions)
    log = collect(jax.random.key(0), subject, lambda step, state: uniform, _EPISODES)
    try:
        log.check(task)
    except InputError as error:
        raise contract.broken("states are finite and rewards in range", str(error)) from None


def _backups(model: MDP) -> tuple[Float[Array, "values H S A"], Array]:
    """Return a model's backups of random values, each the least or the most that its step allows, and its status.

    Not every model has a table of transitions, but all can do this.
    """
    low, high = (x[:-1, None] for x in model.task.value_range(may_end=False))
    is_high = np.random.default_rng(0).random((_VALUES, 1, model.num_states)) < 0.5
    backups = jax.vmap(lambda at: model.mean_rewards + expected_next(model, jnp.where(at, high, low)))(is_high)
    return backups, model.status | jnp.where(jnp.isfinite(backups).all(), 0, int(Status.BAD_MODEL))
