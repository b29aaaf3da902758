import numpy as np

import jaxrl_pess as jp
from benchmarks import quality


def test_the_default_is_good_and_safe_with_no_tuning():
    scores = dict(quality.table([jp.PEVI()], replications=8))
    everything = np.array(list(scores.values()))
    assert everything.mean() <= 0.25
    assert (everything > 1).mean() <= 0.02
    assert scores["ICU-Sepsis"][1].max() < 1  # beats the clinicians from 10,000 episodes
