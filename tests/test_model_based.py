"""What every pairing of an algorithm and a model class must do."""

from functools import cache
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from conftest import slow
from numpy.testing import assert_allclose

import jaxrl_pess as jp
from jaxrl_pess import envs, models
from jaxrl_pess.core.module import replace

KEY = jax.random.key(3)


def tabular():
    task = envs.random_finite(KEY, 4, 3, 3)[0].task
    return models.Tabular(prior=0.3).draw(jax.random.key(1), task), models.Tabular(prior=0.3)


CLASSES = {
    "finite": lambda: envs.random_finite(KEY, 4, 3, 3, members=12, share=0.5),
    "tabular": tabular,
    "mixture": lambda: envs.random_mixture(KEY, 4, 3, 3, dimension=3),
    "low-rank": lambda: envs.random_low_rank(KEY, 4, 3, 3, candidates=3),
    "knr": lambda: envs.random_knr(KEY, 1, 3, 3),
    "gp": lambda: envs.random_gp(KEY, 1, 3, 3),
}
ALGORITHMS = {"pspo": lambda model: jp.PSPO(model, iterations=60), "cppo": lambda model: jp.CPPO(model, epochs=2)}


def value_in(env, policy):
    return jp.evaluate(env, policy) if isinstance(env, jp.MDP) else jp.rollout(KEY, env, policy, 500).value


@cache
def problem(kind):
    """Return a true model and its class, built by one program rather than by one for each operation."""
    return jax.jit(CLASSES[kind])()


@cache
def partly_covered_logs(kind):
    """Return an empty log, eight of 1 episode and three of 600, with the optimal value."""
    env, _ = problem(kind)
    is_finite = isinstance(env, jp.MDP)
    best = jp.plan(env).policy.table if is_finite else env.epsilon_optimal(0)
    # One action is logged only where it is optimal.
    other = jnp.array([0.25, 0.25, 0])
    behaviour = 0.5 * best + other[None, None] if is_finite else lambda h, s: 0.5 * best(h, s) + other

    def log(key, episodes):
        return replace(jp.collect(key, env, behaviour, 600), length=jnp.where(jnp.arange(600) < episodes, 3, 0))

    return jp.batch(log)(jp.keys(0, 12), np.r_[0, [1] * 8, [600] * 3]), jax.jit(value_in)(env, best)


values_in = jax.jit(jax.vmap(value_in, (None, 0)))
QUICK_PAIRS = {("finite", "pspo"), ("finite", "cppo"), ("tabular", "pspo"), ("gp", "pspo")}


@pytest.mark.parametrize(
    ("kind", "algorithm"), [pair if pair in QUICK_PAIRS else slow(*pair) for pair in product(CLASSES, ALGORITHMS)]
)
def test_every_pair_keeps_the_contract(kind, algorithm):
    (env, model), (logs, optimum) = problem(kind), partly_covered_logs(kind)

    def trial(key, data):
        solution = jp.solve(ALGORITHMS[algorithm](model), env.task, data, key=key)
        return solution.status, solution.value, solution.lower, solution.upper, solution.policy

    *numbers, policies = jp.batch(trial)(jp.keys(0, 12), logs)
    status, value, lower, upper, truth = jax.device_get((*numbers, values_in(env, policies)))
    gaps = float(optimum) - truth
    assert status.tolist() == [jp.Status.BAD_EPISODE] + 11 * [0] and np.isnan([value[0], truth[0]]).all()
    assert gaps[9:].mean() < min(0.03, gaps[1:9].mean() / 2)
    assert np.abs(value - truth)[9:].max() < (0.1 if algorithm == "pspo" else 0.5)
    if algorithm == "cppo":
        assert (lower[1:] <= value[1:]).all() and (value[1:] <= upper[1:]).all() and (lower <= truth + 0.02)[1:].all()


@pytest.mark.parametrize("draw", [envs.random_gp, envs.random_knr])
@pytest.mark.slow
def test_pspo_shuns_an_unlogged_action_that_only_the_prior_favours(draw):
    def gap(seed, key):
        env, model = draw(jax.random.key(seed), 1, 3, 3)
        best = env.epsilon_optimal(0)
        data = jp.collect(key, env, lambda h, s: 0.5 * best(h, s) + jnp.array([0.25, 0.25, 0]), 600)
        return value_in(env, best) - value_in(env, jp.solve(ALGORITHMS["pspo"](model), env.task, data, key=key).policy)

    # By posterior means alone, four of these models of each kind have a gap above 0.05.
    assert jp.batch(gap)(np.arange(40), jp.keys(0, 40)).max() < 0.04


@pytest.mark.parametrize("algorithm", ["pspo", "cppo", "robust"])
def test_a_constant_in_every_reward_changes_only_the_values(algorithm):
    method = {"pspo": jp.PSPO(), "cppo": jp.CPPO(epochs=2), "robust": jp.RobustValueIteration()}[algorithm]
    mdp = envs.random_tabular(KEY, 4, 3, 3, discount=0.5, noise=jp.Bernoulli())
    data = jp.collect(KEY, mdp, envs.uniform(mdp), 300)

    def solved(constant, low=None):
        task = jp.Task(3, 4, 3, (constant if low is None else low, constant + 1), discount=0.5)
        return jp.solve(method, task, replace(data, reward=data.reward + constant), key=KEY).check()

    plain, remaining = solved(0), np.array([1.75, 1.5, 1])
    for constant in (1e5, 1e7, -1e5):
        raised, rounding = solved(constant), 3e-7 * abs(constant)
        assert_allclose(raised.policy.table, plain.policy.table, atol=0.02)
        assert_allclose(raised.q, plain.q + constant * remaining[:, None, None], atol=rounding, rtol=0)
        assert_allclose(raised.value, plain.value + constant * 1.75, atol=rounding, rtol=0)
        if algorithm == "cppo":
            assert raised.lower <= raised.value <= raised.upper
            assert_allclose(jp.evaluate(raised.worst_model, raised.policy), raised.value, rtol=1e-6)
    # A range that is far too wide changes what is feared of the unknown, but the log must still count.
    assert algorithm != "pspo" or jp.suboptimality(mdp, solved(1e5, low=0).policy) < 0.03


@pytest.mark.parametrize("rewards", [slow("known"), "learned"])
@pytest.mark.parametrize("kind", ["finite", slow("mixture"), slow("knr")])
def test_every_kind_of_class_ignores_a_constant_in_the_rewards(kind, rewards):
    env, model = problem(kind)
    is_finite = isinstance(env, jp.MDP)
    data = jp.collect(KEY, env, envs.uniform(env) if is_finite else env.epsilon_optimal(1), 100)

    def solved(constant):
        def pays(state, action):
            return constant + (
                env.rewards[state, action] if is_finite else env.task.reward_function(state, action) > 0.5
            )

        known = jnp.round(pays(*np.indices((4, 3)))) if is_finite else pays
        task = jp.Task(3, 4 if is_finite else None, 3, (constant, constant + 1))
        log = replace(data, reward=constant + jnp.round(data.reward))
        found = jp.solve(jp.PSPO(model), task.knowing(known) if rewards == "known" else task, log, key=KEY)
        return found.value - 3 * constant, found.policy.table if is_finite else found.policy(0, data.state[:, 0])

    value, table = jp.batch(solved)(jnp.array([0, 1e5]))
    assert_allclose(value[1], value[0], atol=0.04)
    assert_allclose(table[1], table[0], atol=1e-4)


def test_a_constant_still_counts_where_episodes_can_end():
    data = jp.Dataset.from_transitions([0] * 200, [0, 1] * 100, [11, 10] * 100, [0] * 200, terminated=[1, 0] * 100)
    solution = jp.solve(jp.PSPO(), jp.Task(2, 1, 2, (10, 11)), data, key=KEY)
    assert solution.policy.table[:, 0].argmax(1).tolist() == [1, 0] and abs(solution.value - 21) < 0.5


MOVES = np.eye(3)[[[0, 1], [0, 2], [1, 2]]]
SLIPPING, PAYS = 0.8 * MOVES + 0.2 * np.eye(3)[:, None], np.array([[0.1, 0], [0, 0], [0, 1]])


class Careless(models.ModelClass):
    """It returns one model, whatever the task says."""

    mdp: jp.MDP

    def fit(self, task, data, is_cautious=True):
        return CarelessFit(self.mdp.task, jnp.ones((1, 3, 2)), 0, self.mdp)


class CarelessFit(models.Fit):
    mdp: jp.MDP

    def estimate(self):
        return self.mdp

    def sample(self, key):
        return self.mdp

    def confidence_set(self, radius):
        return CarelessSet(radius, self.mdp)


class CarelessSet(models.ConfidenceSet):
    mdp: jp.MDP

    def centre(self):
        return jnp.zeros(1)

    def model(self, parameters):
        return self.mdp

    def relaxed(self):
        return self.mdp

    def deviation(self):
        return jnp.zeros((1, 3, 2))


@pytest.mark.parametrize(
    "build",
    [jp.PSPO, jp.OneSample, jp.PolicyGradient, lambda x: jp.CPPO(x, 0, epochs=1), lambda x: jp.RewardPenalty(x, 0)],
)
def test_the_task_decides_all_but_the_dynamics_of_a_users_model(build):
    task = jp.Task(4, 3, 2, discount=0.2, rewards=PAYS, initial=[1, 0, 0])
    model = Careless(jp.MDP(SLIPPING, 1 - PAYS, [0, 0, 1], horizon=7))
    solution = jp.solve(build(model), task, jp.Dataset.from_transitions([1], [0], [0], [0]), key=KEY)
    truth = oracles.evaluate(SLIPPING, PAYS, np.eye(3)[0], np.asarray(solution.policy.table), 0.2)
    assert_allclose([solution.value, truth], 0.1 * (1 + 0.2 + 0.04 + 0.008), atol=1e-3)


def test_a_users_model_that_cannot_serve_the_task_is_refused_or_flagged():
    def solved(transitions, constant=0, horizon=4):
        model = Careless(
            jp.MDP(transitions, np.zeros(transitions.shape[:-1]), np.eye(transitions.shape[-1])[0], horizon)
        )
        task = jp.Task(4, 3, 2, (constant, constant + 1), rewards=PAYS + constant)
        return jp.solve(jp.PSPO(model), task, jp.Dataset.from_transitions([0], [0], [constant], [0]), key=KEY)

    with pytest.raises(jp.InputError, match=r"\(2, 2\) and the task \(3, 2\)"):
        solved(np.full((2, 2, 2), 0.5))
    with pytest.raises(jp.InputError, match="horizon 2 and the task 4"):
        solved(np.stack([SLIPPING] * 2), horizon=2)
    assert solved(SLIPPING * np.array([1, 0])[:, None]).status == jp.Status.BAD_MODEL
    assert solved(SLIPPING, 1e5).status == jp.Status.ILL_CONDITIONED
    assert_allclose(solved(SLIPPING, 1e3).policy.table[0], solved(SLIPPING).policy.table[0], atol=1e-3)


def test_algorithm_2_matches_the_oracle(rng, tolerance):
    P, R, initial = oracles.random_model(rng, 3, 2)
    mdp, task = jp.MDP(P, R, initial, 3, discount=0.9), jp.Task(3, 3, 2, discount=0.9, rewards=R, initial=initial)
    data, policy, iterates = jp.collect(KEY, mdp, envs.uniform(mdp), 5), np.full((3, 3, 2), 0.5), []
    for _ in range(6):
        q, v = np.zeros_like(policy), np.zeros(3)
        for h in (2, 1, 0):
            q[h] = R + 0.9 * P @ v
            v = (policy[h] * q[h]).sum(1)
        policy = policy * np.exp(0.7 * q)
        iterates.append(policy := policy / policy.sum(-1, keepdims=True))
    values = [oracles.evaluate(P, R, initial, x, 0.9) for x in iterates]

    last = jp.solve(jp.PSPO.paper(models.Finite(P[None]), iterations=6, step_size=0.7, draws=2), task, data, key=KEY)
    assert_allclose(last.policy.table, policy, atol=tolerance)
    assert_allclose(last.value, values[-1], atol=tolerance)
    mixed = jp.solve(
        jp.PSPO.paper(models.Finite(P[None]), iterations=6, step_size=0.7, mixture=True), task, data, key=KEY
    )
    assert_allclose([mixed.value, jp.evaluate(mdp, mixed.policy)], np.mean(values), atol=tolerance)
    baseline = jp.solve(jp.PolicyGradient(models.Finite(P[None]), iterations=6, step_size=0.7), task, data)
    assert_allclose(baseline.policy.table, policy, atol=tolerance)


def test_each_iteration_draws_afresh_and_the_warm_up_draws_once():
    # Action 0 surely wins in a model of chance 0.3 and surely loses in the other; action 1 wins half the time.
    P = np.tile(np.eye(2)[1], (2, 2, 2, 1))
    P[:, 0, 1], P[1, 0, 0] = 0.5, [1, 0]
    task, model = jp.Task(2, 2, 2, rewards=[[0, 0], [1, 1]], initial=[1, 0]), models.Finite(P, prior=[0.3, 0.7])
    data = jp.Dataset.from_transitions([0], [1], [0], [1])

    def chances(key):
        algorithms = jp.OneSample(model), jp.PSPO.paper(model, iterations=200, step_size=0.2)
        return [jp.solve(algorithm, task, data, key=key).policy.table[0, 0, 0] for algorithm in algorithms]

    once, afresh = jp.batch(chances)(jp.keys(0, 400))
    assert set(once.tolist()) == {0, 1} and abs(once.mean() - 0.3) < 0.07 and afresh.max() < 0.1
    with pytest.raises(jp.InputError, match="key="):
        jp.solve(jp.PSPO(), task, data)


@pytest.mark.slow
def test_learned_factors_generalise_and_say_that_they_are_approximate():
    mdp, _ = jax.jit(lambda: envs.random_low_rank(KEY, 12, 3, 3, rank=2))()
    data = jp.collect_pairs(KEY, mdp, np.full((12, 3), 1 / 36), 3000)
    fitted, counted = (
        jax.jit(lambda m=m: m.fit(mdp.task, data).estimate().transitions)()
        for m in (models.LearnedLowRank(2), models.Tabular(1))
    )
    assert np.abs(fitted - mdp.transitions).sum() < 0.6 * np.abs(counted - mdp.transitions).sum()
    solution = jp.solve(jp.RobustValueIteration(models.LearnedLowRank(2)), mdp.task, data).check()
    assert (solution.route, solution.radius_kind) == ("learned", "approximate")
    hurried = jp.solve(jp.OneSample(models.LearnedLowRank(2, steps=2)), mdp.task, data, key=KEY)
    assert hurried.status == jp.Status.NOT_CONVERGED


def test_the_grid_matches_a_closed_form():
    def bump(state, action):
        return jnp.exp(-jnp.sum(state**2) / 2)

    with jax.enable_x64():
        task = jp.Task(4, None, 1, rewards=bump, initial=[[1.0, -0.6]])
        value = models.Regulator(task, lambda state, _: 0.8 * state, 0.3, models.Grid(-4, 4, 41)).value()
        widths = 1 + 0.09 * (1 - 0.64 ** np.arange(4)) / 0.36
        assert_allclose(value, np.sum(np.exp(-1.36 * 0.64 ** np.arange(4) / (2 * widths)) / widths), rtol=1e-9)


@pytest.mark.parametrize("rewards", ["known", "learned"])
@pytest.mark.slow
def test_beyond_three_dimensions_the_advantage_is_fitted(rewards):
    # The action pushes the first of five coordinates, which is rewarded for being near 0.
    task = jp.Task(3, None, 2, rewards=lambda s, a: jnp.exp(-(s[0] ** 2)), initial=jax.random.normal(KEY, (64, 5)))
    env = models.Regulator(task, lambda s, a: (0.9 * s).at[0].add(a - 0.5), 0.1)
    data = jp.collect(KEY, env, lambda *_: jnp.full(2, 0.5), 300)
    algorithm = jp.PSPO(models.KNR(lambda s, a: jnp.append(s, a - 0.5)), iterations=5, mixture=rewards == "known")
    solution = jp.solve(algorithm, task if rewards == "known" else task.knowing(None), data, key=KEY).check()
    best = value_in(env, lambda _, s: jax.nn.one_hot(jnp.int32(s[0] < 0), 2))
    assert solution.route == "rollouts" and data.reward.sum(1).mean() + 0.3 < best - 0.12 < value_in(
        env, solution.policy
    )


def test_a_log_that_the_class_cannot_produce_is_flagged():
    P, task = np.tile(np.eye(2)[:, None], (2, 1, 2, 1)), jp.Task(2, 2, 2)
    moved = jp.Dataset.from_transitions([0], [0], [0], [1], terminated=[False])
    ended = jp.Dataset.from_transitions([0], [0], [0], [0], terminated=[True])
    for model in (models.Finite(P), models.LinearMixture(P)):
        for data in (moved, ended):
            solution = jp.solve(jp.OneSample(model), task, data, key=KEY)
            assert solution.status == jp.Status.ZERO_LIKELIHOOD and np.isnan(solution.policy.table).all()


@pytest.mark.slow
def test_a_grid_that_cannot_hold_the_problem_is_flagged():
    task = jp.Task(6, None, 2, rewards=lambda s, a: jax.nn.sigmoid(s[0]), initial=[[0.0]])
    env = models.Regulator(task, lambda s, a: s + a - 0.5, 0.1)
    data = jp.collect(KEY, env, lambda h, s: jax.nn.one_hot(h % 2, 2), 50)  # it stays near 0, unlike the best policy

    def status(reach):
        model = models.KNR(lambda s, a: jnp.append(s, a - 0.5), space=models.Grid(-reach, reach, 64))
        solution = jp.solve(jp.OneSample(model), task, data, key=KEY)
        assert solution.policy.act(0, [0.0]) == (1 if solution.ok else -1) and not solution.policy.advised(0, [99.0])
        return solution.status

    assert [status(x) for x in (4.0, 1.5, 0.2, 20.0)] == [0, *2 * [jp.Status.OFF_GRID], jp.Status.TOO_COARSE]


def test_a_traced_setting_out_of_range_is_flagged():
    def status(prior):
        data = jp.Dataset.from_transitions([0], [0], [0], [0])
        return jp.solve(jp.OneSample(models.Tabular(prior)), jp.Task(1, 2, 1), data, key=KEY).status

    assert jax.vmap(status)(jnp.array([1.0, -1.0])).tolist() == [0, jp.Status.BAD_SETTING]


def test_mismatched_classes_get_a_clear_error():
    data, P = jp.Dataset.from_transitions([0], [0], [0], [0]), np.full((2, 2, 2, 2), 0.5)
    for call, message in [
        (lambda: models.Finite(P * 0.9), r"transitions\[0, 0, 0\] sums to 0.9"),
        (lambda: models.Finite(np.ones((2, 3, 2, 1))), r"must be \[M, S, A, S\]"),
        (lambda: models.LinearMixture(P, prior=0.5), "at least 1"),
        (lambda: models.LowRank(P, -P[0]), "no negative probability"),
        (lambda: jp.CPPO(radius=-1), "radius is -1"),
        (lambda: jp.solve(jp.CPPO(models.Finite(P)), jp.Task(2, 3, 2), data), r"class has \(states, actions\)"),
        (lambda: jp.solve(jp.CPPO(models.GP()), jp.Task(2, 2, 2), data), "needs continuous states"),
        (lambda: jp.solve(jp.CPPO(), jp.Task(2, 10**6, 4), data), "the limit is"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            call()


@pytest.mark.slow
def test_every_class_lowers_for_a_gpu_at_full_precision():
    def solutions(key):
        for kind in ("tabular", "mixture", "low-rank", "gp"):
            env, model = CLASSES[kind]()
            behaviour = envs.uniform(env) if isinstance(env, jp.MDP) else env.epsilon_optimal(1)
            data = jp.collect(key, env, behaviour, 4)
            yield [jp.solve(build(model), env.task, data, key=key).value for build in ALGORITHMS.values()]

    text = jax.jit(lambda key: list(solutions(key))).trace(KEY).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
