"""Known models to run studies in, and the behaviour policies that write their logs."""

from jaxrl_pess.envs.behaviours import epsilon_optimal, softmax, uniform
from jaxrl_pess.envs.classes import (
    random_bilinear,
    random_finite,
    random_gp,
    random_knr,
    random_low_rank,
    random_mixture,
)
from jaxrl_pess.envs.classic import bandit, gambler, many_armed_bandit, river_swim
from jaxrl_pess.envs.families import random_linear, random_tabular
from jaxrl_pess.envs.gym_tables import from_gymnasium
from jaxrl_pess.envs.hard import hard_instance, hard_instance_log
from jaxrl_pess.envs.selling import HouseSelling
from jaxrl_pess.envs.sepsis import icu_sepsis, icu_sepsis_admissible

__all__ = [
    "HouseSelling",
    "bandit",
    "epsilon_optimal",
    "from_gymnasium",
    "gambler",
    "hard_instance",
    "hard_instance_log",
    "icu_sepsis",
    "icu_sepsis_admissible",
    "many_armed_bandit",
    "random_bilinear",
    "random_finite",
    "random_gp",
    "random_knr",
    "random_linear",
    "random_low_rank",
    "random_mixture",
    "random_tabular",
    "river_swim",
    "softmax",
    "uniform",
]
