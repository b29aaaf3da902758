"""The public contract checks: what is built in passes, and each law catches a class that breaks it."""

import re
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import slow

import jaxrl_pess as jp
from jaxrl_pess import checks, estimators, models, penalties

KEY, TABLE = jax.random.key(0), np.random.default_rng(0).random((4, 3, 5))
NUMPY_DRAWS = np.random.default_rng(0)
CONTINUOUS = jp.Task(3, None, 2)
KNOWN = jp.Task(2, 2, 2, rewards=[[0, 0.2], [1, 0.5]], initial=[1, 0])


def all_slow(*cases):
    return [slow(*case) for case in cases]


def logged(draw, *sizes):
    """Return a class, and the task and a log of a model drawn from it."""
    truth, model = draw(KEY, *sizes)
    behaviour = jp.envs.uniform(truth) if isinstance(truth, jp.MDP) else lambda step, state: jnp.full(2, 0.5)
    return model, {"task": truth.task, "data": jp.collect(KEY, truth, behaviour, 24)}


@pytest.mark.parametrize(
    ("check", "subject", "task"),
    [
        (checks.algorithm, jp.PEVI(), None),
        (checks.penalty, penalties.Bernstein(), None),
        (checks.estimator, estimators.Linear(TABLE), None),
        (checks.model_class, models.Tabular(), None),
        *all_slow(
            (checks.algorithm, jp.PEVI(), CONTINUOUS),
            (checks.algorithm, jp.PEVI.paper(beta=0.3, split=True), None),
            (checks.algorithm, jp.PlugIn(), jp.Task(3, 4, 3, (-2, -1), discount=0.9, stationary=False)),
            (checks.algorithm, jp.BehaviourCloning(), None),
            (checks.algorithm, jp.PSPO(), None),
            (checks.algorithm, jp.OneSample(), None),
            (checks.algorithm, jp.CPPO(epochs=2), None),
            (checks.algorithm, jp.RobustValueIteration(), None),
            (checks.algorithm, jp.RewardPenalty(), None),
            (checks.penalty, penalties.Elliptical(0.5), None),
            (checks.penalty, penalties.Hoeffding(), None),
            (checks.estimator, estimators.Table(), None),
            (checks.estimator, estimators.Linear(estimators.PolynomialFeatures(2)), None),
            (checks.estimator, estimators.Kernel(), None),
            (checks.estimator, estimators.Kernel(rank=8), None),
            (checks.estimator, estimators.Kernel(features=TABLE), None),
            (checks.model_class, models.Tabular(0.5), None),
            (checks.model_class, models.LearnedLowRank(2), None),
        ),
    ],
)
def test_what_is_built_in_keeps_its_contract(check, subject, task):
    check(subject, task=task)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "size"),
    [(f"random_{name}", 3) for name in ("finite", "mixture", "low_rank")] + [("random_knr", 1), ("random_gp", 1)],
)
def test_each_class_and_its_set_keep_their_contracts(draw, size):
    model, given = logged(getattr(jp.envs, draw), size, 2, 3)
    checks.model_class(model, **given)
    checks.confidence_set(jax.jit(lambda: model.fit(**given).confidence_set(0.3))())


@pytest.mark.slow
def test_the_ball_of_tables_keeps_its_contract():
    _, given = logged(jp.envs.random_finite, 3, 2, 3)
    checks.confidence_set(models.Tabular().fit(**given).confidence_set(0.1))


def test_a_list_of_models_keeps_the_contract_of_a_set():
    laws = np.random.default_rng(0).dirichlet([1, 1], (4, 2, 2))
    data = jp.Dataset.from_transitions([0, 1], [0, 1], [0, 0.5], [1, 1])
    checks.confidence_set(jax.jit(lambda: models.Finite(laws).fit(KNOWN, data).confidence_set(0.5))())


def test_house_selling_keeps_its_contract():
    checks.simulator(jp.envs.HouseSelling(3, 2))


@pytest.mark.slow
def test_a_regulator_and_its_class_on_rollouts_keep_their_contracts():
    truth, _ = jp.envs.random_knr(KEY, 1, 2, 3)
    checks.simulator(truth)
    checks.model_class(models.GP(space=models.Rollouts(size=32)), task=truth.task)


def from_the_manual(page, name):
    """Run the block that defines a class, up to where it is first used."""
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs" / page).read_text("utf-8"), re.S)
    names = {"jax": jax, "jnp": jnp, "jp": jp}
    exec(next(block for block in blocks if f"class {name}(" in block).rpartition("\n\n\n")[0], names)
    return names


@pytest.mark.slow
def test_the_examples_in_the_manual_keep_their_contracts():
    checks.estimator(from_the_manual("features.md", "Diagonal")["Diagonal"](estimators.TileFeatures(4, 1)))
    checks.estimator(estimators.Kernel(from_the_manual("features.md", "Cauchy")["Cauchy"](1.0)))
    names = from_the_manual("composing.md", "Slip")
    checks.model_class(names["Slip"](), task=names["task"])


# Each class below is sound with `fault=None`, and breaks one law with each fault.


class Myopic(jp.Algorithm):
    fault: str | None = eqx.field(static=True)
    eager: bool = True

    def run(self, task, data, key):
        rows = data if self.fault == "junk" else data.without_junk()
        weight = data.row_weight > 0 if self.fault == "unweighted" else data.row_weight
        value = jnp.sum(weight * rows.reward) / weight.sum()
        table = task.allowed / task.allowed.sum(axis=1, keepdims=True)
        match self.fault:
            case "flag" if self.eager:
                pass
            case "branch" if task.discount < 1:
                pass
            case "numpy":
                value += NUMPY_DRAWS.normal()
            case "callback":
                value = jax.pure_callback(np.asarray, jax.ShapeDtypeStruct((), value.dtype), value)
            case "nan":
                value *= jnp.nan
            case "half":
                table /= 2
            case "anything":
                table = jnp.full(table.shape, 1 / 3)
            case "bare":
                return table
        q = table if self.fault == "one step" else None
        return jp.Solution(value, None, q, jp.Policy(table), 0, "estimate")


class Counting(penalties.Penalty):
    uses_counts = True
    fault: str | None = eqx.field(static=True)

    def __call__(self, step):
        count = step.estimate.coverage
        return {"unlogged": 1 / count, "sign": -count, "by state": count.sum(axis=1)}.get(self.fault, count)


class Diagonal(estimators.FeatureEstimator):
    fault: str | None = eqx.field(static=True)

    def __init__(self, fault):
        self.features, self.fault = jnp.eye(12).reshape(4, 3, 12), fault

    def factorise(self, inputs, count, ridge):
        seen = count @ inputs**2
        return {"no ridge": seen + 1, "grows": ridge / (1 + seen)}.get(self.fault, seen + ridge)

    def solve(self, factor, inputs, total):
        return jnp.maximum(total @ inputs / factor, 0 if self.fault == "clips" else -jnp.inf)

    def width(self, factor, inputs):
        return jnp.sqrt(jnp.sum(inputs**2 / factor[None], axis=1, keepdims=self.fault == "column"))


class Centred(estimators.Table):
    def weights(self, targets, smooth):
        return jnp.exp(targets - targets.mean())  # the mean counts padding, and leaves out the weights


def coin(chance, rewards=KNOWN.rewards, states=2):
    law = jnp.zeros(states).at[0].set(1 - chance).at[1].set(chance)
    return jp.MDP(jnp.broadcast_to(law, (states, 2, states)), jnp.resize(rewards, (states, 2)), np.eye(states)[0], 2)


class CoinFit(models.Fit):
    fault: str | None = eqx.field(static=True)

    def estimate(self):
        return coin(0.5, states=3 if self.fault == "sizes" else 2)

    def sample(self, key):
        return coin(jax.random.uniform(key) + (self.fault == "invalid"))


class Coin(models.ModelClass):
    fault: str | None = eqx.field(static=True)

    def fit(self, task, data, is_cautious=True):
        coverage = {"flat": jnp.ones((2, 2)), "negative": -jnp.ones((1, 2, 2))}.get(self.fault, jnp.ones((1, 2, 2)))
        return CoinFit(task, coverage, 0, self.fault)


class Interval(models.ConfidenceSet):
    fault: str | None = eqx.field(static=True)

    def centre(self):
        return jnp.float32(0.5)

    def model(self, parameters):
        return coin(parameters)

    def oracle(self, parameters, gradient):
        return 0.5 - {"uphill": -1, "still": 0, "outside": 9}.get(self.fault, 1) * self.radius * jnp.sign(gradient)

    def relaxed(self):
        return coin(0.5, KNOWN.rewards - self.radius * (self.fault != "hopeful"))

    def deviation(self):
        return jnp.full((1, 2, 2), self.radius * (1 if self.fault == "variation" else 2))


class Ends(Interval):
    is_finite = True

    def start(self, key, index):
        return 0.5 + self.radius * (-1.0) ** index


class Walk(jp.Simulator):
    fault: str | None = eqx.field(static=True)

    def reset(self, key):
        return jax.random.uniform(key, () if self.fault == "scalar" else (2,))

    def step(self, key, state, action):
        moved = jnp.append(state, 0) if self.fault == "grows" else state
        return moved, state[0] + (self.fault == "generous"), 0.0 if self.fault == "number" else False


def check(subject):
    if isinstance(subject, models.ModelClass):
        return checks.model_class(subject, task=KNOWN)
    kinds = {
        jp.Algorithm: checks.algorithm,
        penalties.Penalty: checks.penalty,
        estimators.FeatureEstimator | estimators.Table: checks.estimator,
        models.ConfidenceSet: checks.confidence_set,
        jp.Simulator: checks.simulator,
    }
    return next(function for kind, function in kinds.items() if isinstance(subject, kind))(subject)


@pytest.mark.slow
@pytest.mark.parametrize(
    "subject", [Myopic(None), Counting(None), Diagonal(None), Coin(None), Interval(0.2, None), Walk(CONTINUOUS, None)]
)
def test_a_sound_class_passes(subject):
    assert check(subject) is None


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (Myopic("flag"), r'Myopic breaks the law "traceable".*static=True\); look at eager\.'),
        (Myopic("branch"), "traceable.*jnp.where"),
        (Myopic("numpy"), "pure.*value changed"),
        (Myopic("callback"), "works under vmap"),
        (Myopic("junk"), "padding is ignored.*without_junk"),
        (Myopic("unweighted"), "a weight of 2 is a repeated row"),
        (Myopic("nan"), "succeeds on a valid log.*NOT_FINITE"),
        (Myopic("half"), "the policy is a distribution"),
        (Myopic("anything"), "the policy is feasible"),
        (Myopic("bare"), "returns a Solution"),
        (Myopic("one step"), r"shapes.*q is \(4, 3\).*\(3, 4, 3\)"),
        (Counting("by state"), r"shapes.*penalty is \(4,\)"),
        (Diagonal("column"), "shapes.*`width`"),
        (Diagonal("no ridge"), r"with no data, width is sqrt\(variance / ridge\)"),
        (Coin("sizes"), r"fits the task.*\(3, 2\)"),
        (Coin("flat"), "shapes.*coverage"),
        (Walk(CONTINUOUS, "scalar"), "states are vectors"),
        (Walk(CONTINUOUS, "grows"), "shapes.*make them the same"),
        (Walk(CONTINUOUS, "number"), "shapes.*boolean"),
        *all_slow(
            (Counting("unlogged"), "penalties are finite"),
            (Counting("sign"), "penalties are at least 0"),
            (Diagonal("grows"), "widths never grow with data"),
            (Diagonal("clips"), "coefficients are linear in the targets"),
            (Centred(), "Centred breaks.*padding is ignored.*`smooth`"),
            (Coin("invalid"), "models are valid.*BAD_MODEL"),
            (Coin("negative"), "coverage is at least 0"),
            (Interval(0.2, "uphill"), "the oracle lowers the cost"),
            (Interval(0.2, "still"), "the oracle lowers the cost"),
            (Interval(0.2, "outside"), "members are valid models"),
            (Interval(0.2, "hopeful"), "`relaxed` is below every member"),
            (Interval(0.2, "variation"), "`deviation` bounds every member"),
            (Ends(0.2, None), "the centre is in the set"),
            (Walk(CONTINUOUS, "generous"), "rewards in range.*episode 0, step 0"),
        ),
    ],
)
def test_a_broken_law_is_named(subject, message):
    with pytest.raises(checks.ContractError, match=message):
        check(subject)


def test_a_check_refuses_what_it_cannot_test():
    with pytest.raises(jp.InputError, match="instance of a subclass of Algorithm"):
        checks.algorithm(jp.PEVI)
    with pytest.raises(jp.InputError, match="needs its `task`"):
        checks.algorithm(jp.PEVI(), data=jp.Dataset.from_transitions([0], [0], [0], [0]))
