"""The types that everything shares, and exact computation in a known model."""

from jaxrl_pess.core.acting import AbstractPolicy, ContinuousPolicy, Mixture, Rule, on_vectors
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.inputs import ArrayOrList
from jaxrl_pess.core.mdp import MDP, Outcomes
from jaxrl_pess.core.module import Module, as_pytree, assemble, exportable, field, replace
from jaxrl_pess.core.noise import Bernoulli, Gaussian, Noise
from jaxrl_pess.core.planning import evaluate, occupancy, plan, suboptimality
from jaxrl_pess.core.policy import Policy, at_step, for_task
from jaxrl_pess.core.solution import Kind, RadiusKind, Route, Solution
from jaxrl_pess.core.status import InputError, SolveError, Status, first_cause, require
from jaxrl_pess.core.task import RewardFunction, Task
