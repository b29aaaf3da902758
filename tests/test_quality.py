import pytest
from test_project import python

import jaxrl_pess as jp
from benchmarks import quality


@pytest.mark.slow
def test_pspo_is_not_fooled_by_a_lucky_arm_or_an_unlogged_cliff():
    for name in ("bandit", "CliffWalking"):
        problem = quality.problem(name)
        assert quality.scores(problem, problem.episodes[0], [jp.PSPO(iterations=30)], 3).mean() <= 0.1


@pytest.mark.slow
def test_the_default_is_good_and_safe_with_no_tuning():
    # This one is mostly computation, so it runs in a subprocess, with the optimising compiler.
    python(
        """
import numpy as np
import jaxrl_pess as jp
from benchmarks import quality

scores = dict(quality.table([jp.PEVI()], replications=4, sizes=slice(1, 2)))
assert np.mean(list(scores.values())) <= 0.25 and np.max(list(scores.values())) < 1
""",
        env=None,
    )
