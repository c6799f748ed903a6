"""What `auto` found, tried and chose, in words."""

import json
import shlex
from collections import Counter
from typing import Any

from all.core.settings import flag
from all.experiments.auto.ledger import Ledger
from all.experiments.auto.legs import Candidate, Leg, Result, Trials
from all.experiments.auto.probe import Findings
from all.presets.families import default_family
from all.storage.record import UNRECORDED, given_settings

_WORDS = {
    "averages": "averages of the past",
    "held_noise": "held noise",
    "curiosity": "curiosity",
    "hidden": "a hidden layer",
    "entropy_weight": "more entropy",
}


def described(candidate: Candidate) -> str:
    agent, settings = candidate
    parts = [words for name, words in _WORDS.items() if settings.get(name)]
    if "encoder" in settings:
        parts.append(
            "one network for all items" + (", which knows their places" if settings["encoder"] == "slots" else "")
        )
    if (discount := settings.get("discount_factor")) is not None:
        parts.insert(0, f"γ {discount:g}")
    return f"{agent} ({', '.join(parts)})" if parts else agent


def progress_line(leg: Leg, result: Result) -> str:
    return f"{described(leg.candidate)}, {leg.steps:,} steps: {result.evaluation if result.row else result.failure}"


def explanation(findings: Findings, ledger: Ledger, trials: Trials, request: dict[str, Any]) -> list[str]:
    assert ledger.winner
    winner = ledger.winner.leg
    runs = Counter({leg.trial: leg.candidate.agent for leg in ledger.legs.values()}.values())
    tried = " and ".join(f"{count} run{'s' if count > 1 else ''} of {agent}" for agent, count in sorted(runs.items()))
    return [
        f"Found: {findings}.",
        f"Tried {tried}. The best was {described(winner.candidate)}, after {winner.steps:,} steps.",
        f"To repeat it: {_command(winner, trials, request)}",
    ]


def _command(leg: Leg, trials: Trials, request: dict[str, Any]) -> str:
    given = {name: request["settings"][name] for name in given_settings(request) if name in trials.given}
    settings = given | trials.settings(leg) | {"eval_every": 0}
    if settings.get("schedule_steps") == leg.steps:
        del settings["schedule_steps"]
    words = ["all", "train", leg.candidate.agent, request["env"].replace(UNRECORDED, "ENV")]
    if request["preset"] != default_family(trials.request.source):
        words += ["--preset", request["preset"]]
    for name, value in settings.items():
        values = value if isinstance(value, (list, tuple)) else [value]
        if values and value is not None:
            words += [flag(name), *(each if isinstance(each, str) else json.dumps(each) for each in values)]
    return shlex.join(words)
