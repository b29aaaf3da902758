"""Logs and known models in, policies out. Every table goes through DuckDB."""

from jaxrl_pess.io.advice import Advisor
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.policy_file import load_policy, save_policy
from jaxrl_pess.io.reading.log import Log
from jaxrl_pess.io.reading.models import read_mdp
from jaxrl_pess.io.reading.reader import read_log

__all__ = ["Advisor", "Labels", "Log", "load_policy", "read_log", "read_mdp", "save_policy"]
