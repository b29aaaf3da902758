from test_project import python


def test_the_default_is_good_and_safe_with_no_tuning():
    # This one is mostly computation, so it runs in a subprocess, with the optimising compiler.
    python("""
import numpy as np
import jaxrl_pess as jp
from benchmarks import quality

scores = dict(quality.table([jp.PEVI()], replications=4, sizes=slice(1, 2)))
assert np.mean(list(scores.values())) <= 0.25 and np.max(list(scores.values())) < 1
""")
