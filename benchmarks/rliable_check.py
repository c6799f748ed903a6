"""Gives the same random scores to `all compare`'s statistics and to rliable's, and prints both.

python -m venv peer && peer/bin/pip install rliable "pandas<3"
python benchmarks/rliable_check.py peer/bin/python
"""

import json
import subprocess
import sys

import numpy as np

from all.studies.analysis.estimates import estimate_improvement, estimate_iqm

PEER = """
import json, sys
import numpy as np
from rliable import library, metrics

x, y = np.array(json.load(sys.stdin))
np.random.seed(0)
iqm = library.get_interval_estimates({"x": x}, lambda scores: np.array([metrics.aggregate_iqm(scores)]), reps=20_000)
gain = library.get_interval_estimates({"x": (x, y)}, metrics.probability_of_improvement, reps=2_000)
print(json.dumps([[*np.ravel(value["x"]), *np.ravel(interval["x"])] for value, interval in (iqm, gain)]))
"""


def main(python: str) -> None:
    random = np.random.default_rng(0)
    x, y = (random.lognormal(shift + np.linspace(-1, 1, 4), 0.5, (7, 4)).round(1) for shift in (0.2, 0))  # with ties
    scores = json.dumps([x.tolist(), y.tolist()])
    theirs = json.loads(subprocess.run([python, "-c", PEER], input=scores, text=True, stdout=subprocess.PIPE).stdout)
    ours = estimate_iqm(list(x.T)), estimate_improvement(list(x.T), list(y.T))
    for name, own, peer in zip(("IQM", "Probability of improvement"), ours, theirs, strict=True):
        print(f"{name}: {np.round(own, 3)} here, and {np.round(peer, 3)} in rliable")
        np.testing.assert_allclose(own[0], peer[0], rtol=1e-9)
        np.testing.assert_allclose(own[1:], peer[1:], atol=0.02)


if __name__ == "__main__":
    main(sys.argv[1])
