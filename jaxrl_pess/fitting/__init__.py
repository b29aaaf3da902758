"""From a real log to a policy, with how sure that is and where the log cannot say."""

from jaxrl_pess.fitting.known import plan_known
from jaxrl_pess.fitting.pipeline import fit
from jaxrl_pess.fitting.result import Fitted

__all__ = ["Fitted", "fit", "plan_known"]
