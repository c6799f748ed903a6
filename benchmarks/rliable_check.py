"""Gives the same random scores to `all compare`'s statistics and to rliable's, and prints both.

python -m venv peer && peer/bin/pip install rliable "pandas<3"
python benchmarks/rliable_check.py peer/bin/python
"""

import json
import subprocess
import sys

import numpy as np

from all.studies.analysis.estimates import AGGREGATES, estimate, estimate_improvement, estimate_profile

THRESHOLDS = [0.5, 1.0, 2.0]
PEER = f"""
import json, sys
import numpy as np
from rliable import library, metrics

x, y = np.array(json.load(sys.stdin))
np.random.seed(0)
each = [getattr(metrics, "aggregate_" + name) for name in {list(AGGREGATES)}]
aggregates = library.get_interval_estimates(dict(x=x), lambda scores: np.array([f(scores) for f in each]), reps=10_000)
profile = library.create_performance_profile(dict(x=x), {THRESHOLDS})
gain = library.get_interval_estimates(dict(x=(x, y)), metrics.probability_of_improvement, reps=2_000)
tables = [np.vstack([value["x"], interval["x"]]).T for value, interval in (aggregates, profile, gain)]
print(json.dumps(np.vstack(tables).tolist()))
"""


def main(python: str) -> None:
    random = np.random.default_rng(0)
    x, y = (random.lognormal(shift + np.linspace(-1, 1, 4), 0.5, (7, 4)).round(1) for shift in (0.2, 0))  # with ties
    scores = json.dumps([x.tolist(), y.tolist()])
    theirs = json.loads(subprocess.run([python, "-c", PEER], input=scores, text=True, stdout=subprocess.PIPE).stdout)
    ours = {name: estimate(statistic, list(x.T)) for name, statistic in AGGREGATES.items()}
    ours |= zip((f"above {each}" for each in THRESHOLDS), estimate_profile(list(x.T), THRESHOLDS), strict=True)
    ours["probability of improvement"] = estimate_improvement(list(x.T), list(y.T))
    for (name, own), peer in zip(ours.items(), theirs, strict=True):
        print(f"{name}: {np.round(own, 3)} here, and {np.round(peer, 3)} in rliable")
        np.testing.assert_allclose(own[0], peer[0], rtol=1e-9)
        np.testing.assert_allclose(own[1:], peer[1:], atol=1.01 / x.size if name.startswith("above") else 0.02)


if __name__ == "__main__":
    main(sys.argv[1])
