"""The records of a policy file, and the objects that they stand for. docs/logs.md says what each field means.

Tags and the quoted field names are the format, and never change. This is the only file that ties them to classes.
"""

from jaxrl_pess import estimators, registry
from jaxrl_pess.algorithms.value.baselines import PlugIn
from jaxrl_pess.algorithms.value.fitted_policy import FittedPolicy, StepFit, Support
from jaxrl_pess.algorithms.value.penalties import Elliptical
from jaxrl_pess.algorithms.value.pevi import PEVI, PaperPEVI
from jaxrl_pess.core import Mixture, Policy, Task
from jaxrl_pess.core.guarded import Guarded, HabitTree
from jaxrl_pess.estimators.design import Factored, Regression
from jaxrl_pess.estimators.kernel import _Exact, _KernelFactor
from jaxrl_pess.estimators.kernels import SameAction
from jaxrl_pess.estimators.nystrom import Landmarks, _NormalisedNystrom, _Nystrom, _OfPair, _OfState
from jaxrl_pess.io.saving.form import Form
from jaxrl_pess.models.continuous.grid import GridRule, Lattice
from jaxrl_pess.models.continuous.rollouts import RolloutNodes, RolloutRule
from jaxrl_pess.models.continuous.space import NodePolicy
from jaxrl_pess.ops.ridge import InverseFactor

_TASK = Form(
    Task,
    horizon="horizon",
    num_actions="num_actions",
    stationary="stationary",
    bounded="bounded",
    reward_range="reward_range",
    discount="discount",
    reward_function="known_rewards",
)
_REGRESSION = Form(
    Regression,
    coefficients="coefficients: horizon groups basis",
    residual_squares="residual_squares: horizon",
    degrees_of_freedom="degrees_of_freedom: horizon",
)
_STEPS = Form(
    StepFit,
    regression=_REGRESSION,
    anchor="anchor: horizon",
    low="low: horizon",
    high="high: horizon",
    origin="origin: horizon",
    magnitude="magnitude: horizon",
    reward_origin="reward_origin: horizon",
    support="support",
)
_KERNEL_FACTOR = Form(
    _KernelFactor,
    points="points: #horizon groups basis inputs",
    weight="weights: #horizon groups basis",
    whitener="whitener: #horizon groups basis basis",
    is_definite="is_definite: #horizon groups",
    ridge="group_ridge: #horizon groups",
)
_LATTICE = Form(Lattice, axes="axes: dimension size")
_LANDMARKS = Form(Landmarks, kernel="kernel", points="points: rank inputs", whitener="whitener: rank rank")


def _on_nodes(rule: Form, nodes: Form) -> Form:
    return Form(NodePolicy, steps="horizon", rule=rule, nodes=nodes, covered="covered: nodes", ok="ok")


def _regression(estimator: Form | str, factors: Form | str) -> Form:
    return Form(Factored, estimator=estimator, factors=factors, ridge="ridge: #horizon", num_actions="num_actions")


def _standardised(kind: type, **settings: str) -> Form:
    return Form(kind, centre="centre: dimension", scale="scale: dimension", **settings)


# An object gets the first record that fits it. The order of a record's fields is that of `own` in `load_policy`.
RECORDS = {
    # Policies
    "table": Form(
        Policy,
        num_actions="num_actions",
        probabilities="probabilities: horizon states num_actions",
        actions="actions: horizon states",
        advised="advised: horizon states",
    ),
    "fitted": Form(
        FittedPolicy, dimension="dimension", factored="regression", method="rule", task=_TASK, rules=_STEPS, ok="ok"
    ),
    "grid": _on_nodes(
        Form(GridRule, lattice=_LATTICE, probabilities="probabilities: horizon nodes num_actions"), _LATTICE
    ),
    "rollouts": _on_nodes(
        Form(RolloutRule, features="features", coefficients="coefficients: horizon basis num_actions"),
        Form(RolloutNodes, states="nodes: nodes dimension", features="features"),
    ),
    "mixture": Form(Mixture, components="components"),
    "guarded": Form(Guarded, policy="policy", habits="habits", origin="origin", value_origin="value_origin"),
    # Where a policy advises
    "box": Form(Support, least="least: horizon dimension", most="most: horizon dimension"),
    "tree": Form(
        HabitTree,
        scores="scores",
        feature="split_on: nodes",
        threshold="threshold: nodes",
        children="children: nodes sides",
        chances="probabilities: nodes num_actions",
        depth="depth",
    ),
    # Choice rules
    "pevi": Form(PEVI, penalty="penalty"),
    "pevi-paper": Form(PaperPEVI, penalty="penalty"),
    "plug-in": Form(PlugIn),
    "elliptical": Form(Elliptical, beta="beta"),
    # Regressions
    "linear-regression": _regression(Form(estimators.Linear, _Nystrom, features="features"), "factor"),
    "landmark-regression": _regression(Form(_NormalisedNystrom, features="features"), "factor"),
    "kernel-regression": _regression(Form(_Exact, features="features", kernel="kernel"), _KERNEL_FACTOR),
    "own-regression": _regression("estimator", "factors"),
    "inverse-factor": Form(InverseFactor, whitener="whitener: #horizon groups basis basis"),
    # Kernels
    "rbf": Form(estimators.RBF, lengthscale="lengthscale"),
    "matern": Form(estimators.Matern, lengthscale="lengthscale", smoothness="smoothness"),
    "dot-product": Form(estimators.LinearKernel),
    "polynomial": Form(estimators.PolynomialKernel, degree="degree", offset="offset"),
    "delta": Form(estimators.DeltaKernel),
    "same-action": Form(SameAction, on_states="kernel"),
    # Feature maps
    "standardised": _standardised(estimators.StateFeatures),
    "monomials": _standardised(estimators.PolynomialFeatures, degree="degree"),
    "tiles": _standardised(estimators.TileFeatures, tiles="tiles", tilings="tilings"),
    "fourier": _standardised(
        estimators.FourierFeatures, key="key", count="count", lengthscale="lengthscale", draws="draws: terms count"
    ),
    "network": _standardised(estimators.NetworkFeatures, network="network"),
    "state-landmarks": Form(_OfState, inner="features", landmarks=_LANDMARKS),
    "pair-landmarks": Form(_OfPair, inner="features", landmarks=_LANDMARKS),
}

# The parts that a user can subclass and register.
ROLES = {
    "rule": registry.ALGORITHMS,
    "penalty": registry.PENALTIES,
    "estimator": registry.ESTIMATORS,
    "kernel": registry.KERNELS,
    "features": registry.FEATURES,
}

# A rule of one's own is saved without this field: the regression has the estimator as it was fitted.
UNFITTED = "estimator"
