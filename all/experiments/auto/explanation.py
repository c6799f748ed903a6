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
    "entropy_weight": "more entropy",
}


def described(candidate: Candidate) -> str:
    agent, settings, start = candidate
    if start:
        return f"{start}, polished by evolution"
    parts = [words for name, words in _WORDS.items() if settings.get(name)]
    if "encoder" in settings:
        parts.append(
            "one network for all items" + (", which knows their places" if settings["encoder"] == "slots" else "")
        )
    if (discount := settings.get("discount_factor")) is not None:
        parts.insert(0, f"γ {discount:g}")
    if "evolve" in settings:
        agent, parts = "evolution", ["a hidden layer" if settings.get("hidden", True) else "linear", *parts]
    return f"{agent} ({', '.join(parts)})" if parts else agent


def progress_line(leg: Leg, result: Result) -> str:
    return f"{described(leg.candidate)}, {leg.steps:,} steps: {result.evaluation if result.row else result.failure}"


def explanation(findings: Findings, ledger: Ledger, trials: Trials, request: dict[str, Any]) -> list[str]:
    assert ledger.winner
    lineage = [ledger.winner.leg]
    while start := lineage[0].candidate.start:
        lineage.insert(0, max((leg for leg in ledger.legs.values() if leg.trial == start), key=lambda leg: leg.steps))
    first, *polished = lineage
    kinds = {leg.trial: leg.candidate.kind for leg in ledger.legs.values()}
    tried = " and ".join(f"{n} run{'s' * (n > 1)} of {kind}" for kind, n in sorted(Counter(kinds.values()).items()))
    polishing = f", and {sum(leg.steps for leg in polished):,} more of evolution" if polished else ""
    commands = [_command(leg, trials, request, is_last=leg is lineage[-1]) for leg in lineage]
    return [
        f"Found: {findings}.",
        f"Tried {tried}. The best was {described(first.candidate)}, after {first.steps:,} steps{polishing}.",
        f"To repeat it: {' && '.join(commands)}",
    ]


def _command(leg: Leg, trials: Trials, request: dict[str, Any], is_last: bool) -> str:
    given = {name: request["settings"][name] for name in given_settings(request) if name in trials.given}
    settings = given | trials.settings(leg) | {"eval_every": 0}
    settings |= {"init": leg.candidate.start} if leg.candidate.start else {}
    settings |= {} if is_last else {"out": leg.trial}
    if settings.get("schedule_steps") == leg.steps:
        del settings["schedule_steps"]
    words = ["all", "train", leg.candidate.agent, request["env"].replace(UNRECORDED, "ENV")]
    if request["preset"] != default_family(trials.request.source):
        words += ["--preset", request["preset"]]
    for name, value in settings.items():
        values = value if isinstance(value, (list, tuple)) else [value]
        if values and value is not None:
            words += [flag(name), *(each if isinstance(each, str) else json.dumps(each) for each in values)]
        elif name == "hidden":
            words.append("--no-hidden")
    return shlex.join(words)
