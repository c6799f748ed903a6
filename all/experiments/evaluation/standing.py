"""Where a trained policy stands beside random play and its teacher, in words."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from all.core import InputError
from all.core.errors import SimulatorFault
from all.experiments.evaluation.comparison import Comparison
from all.experiments.evaluation.players import Player
from all.experiments.evaluation.playing import AfterStep
from all.experiments.evaluation.scores import Evaluation, number
from all.experiments.evaluation.testbed import Testbed

_NAMES = {"random": "random play", "teacher": "its teacher"}
_ADVICE = {
    "random": "Try more --steps, a rule as --teacher, or --averages if the observation hides part of the state. "
    "`all check ENV` shows whether random play ever finds a reward.",
    "teacher": "This policy is not known to beat its teacher, so keep your rule.",
}
_log = logging.getLogger("all")


def beside_baselines(
    ours: Evaluation,
    players: Mapping[str, Player],
    play: Callable[[Player], Evaluation],
    testbed: Testbed,
    is_out_of_time: AfterStep,
) -> dict[str, Any]:
    """Their part of summary.json. A baseline that fails is left out, since the policy is sound."""
    baselines = {}
    for name, player in players.items():
        try:
            evaluation = play(player)
        except (SimulatorFault, InputError) as error:
            is_out_of_time()  # a stop may be what broke it off
            _log.warning("The %s baseline could not be scored: %s", name, error)
            testbed.close()
            continue
        if not is_out_of_time():
            baselines[name] = evaluation
    return {**{name: each.mean for name, each in baselines.items()}, "standing": standing(ours, baselines)}


def standing(ours: Evaluation, baselines: Mapping[str, Evaluation]) -> list[str]:
    """A sentence for each of `baselines`, and what to do about the last that the policy has not beaten."""
    lines, advice = [], []
    for key, other in baselines.items():
        comparison, who = Comparison.of(ours, other), f"{_NAMES[key]}, which scores {number(other.mean)}"
        low, high = comparison.interval or (comparison.difference, comparison.difference)
        evidence = comparison.evidence + comparison.caveat
        if other.excesses and not ours.excesses:
            costs = ", ".join(f"{name} {number(other.costs[name])}" for name in other.excesses)
            lines.append(f"{_NAMES[key].capitalize()} scores {number(other.mean)}, but breaks a limit: {costs}.")
        elif ours.excesses and not other.excesses and key == "teacher":
            lines.append(f"Its teacher scores {number(other.mean)} within the limits, which this policy breaks.")
            advice.append(_ADVICE[key])
        elif low > 0:
            lines.append(f"{'Better than' if comparison.interval else 'Ahead of'} {who}: {evidence}.")
        else:
            word = "Not clearly better than" if comparison.difference > 0 else "No better than"
            lines.append(f"{'Worse than' if comparison.interval and high < 0 else word} {who}: {evidence}.")
            advice.append(_ADVICE[key])
    return lines + advice[-1:]
