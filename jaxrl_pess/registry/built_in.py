"""The built-in names. The settings of each are its maker's arguments."""

from jaxrl_pess import estimators, models
from jaxrl_pess.algorithms.model_based.cppo import CPPO, RewardPenalty, RobustValueIteration
from jaxrl_pess.algorithms.model_based.pspo import PSPO, OneSample, PolicyGradient
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.value.baselines import BehaviourCloning, PlugIn
from jaxrl_pess.algorithms.value.penalties import Bernstein, Hoeffding, Penalty
from jaxrl_pess.algorithms.value.pevi import PEVI
from jaxrl_pess.algorithms.value.refined import RefinedPEVI
from jaxrl_pess.core import Bernoulli, Gaussian, Noise
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.models.continuous.space import Space
from jaxrl_pess.registry.building import Registry

ALGORITHMS: Registry[Algorithm] = Registry(
    "algorithm",
    Algorithm,
    {
        "pevi": PEVI,
        "pevi-paper": PEVI.paper,
        "pevi-refined": RefinedPEVI,
        "pspo": PSPO,
        "pspo-paper": PSPO.paper,
        "cppo": CPPO,
        "cppo-paper": CPPO.paper,
        "one-sample": OneSample,
        "robust": RobustValueIteration,
        "reward-penalty": RewardPenalty,
        "policy-gradient": PolicyGradient,
        "plug-in": PlugIn,
        "cloning": BehaviourCloning,
    },
)
ESTIMATORS: Registry[Estimator] = Registry(
    "estimator", Estimator, {"table": estimators.Table, "linear": estimators.Linear, "kernel": estimators.Kernel}
)
FEATURES = Registry(
    "features",
    estimators.StateFeatures,
    {
        "state": estimators.StateFeatures,
        "polynomial": estimators.PolynomialFeatures,
        "tile": estimators.TileFeatures,
        "fourier": estimators.FourierFeatures,
    },
    hidden=("centre", "scale"),  # these come from the log
)
KERNELS = Registry(
    "kernel",
    estimators.KernelFunction,
    {
        "rbf": estimators.RBF,
        "matern": estimators.Matern,
        "linear": estimators.LinearKernel,
        "polynomial": estimators.PolynomialKernel,
        "delta": estimators.DeltaKernel,
    },
)
PENALTIES = Registry("penalty", Penalty, {"hoeffding": Hoeffding, "bernstein": Bernstein})
MODELS = Registry(
    "model",
    models.ModelClass,
    {"tabular": models.Tabular, "learned-low-rank": models.LearnedLowRank, "knr": models.KNR, "gp": models.GP},
)
SPACES = Registry("space", Space, {"grid": models.Grid, "rollouts": models.Rollouts})
NOISES = Registry("noise", Noise, {"none": lambda: None, "bernoulli": Bernoulli, "gaussian": Gaussian})
