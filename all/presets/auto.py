"""`auto`: the agent that the spaces, the budget and any dataset call for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import Space
from gymnasium.spaces import Discrete

from all.parts.cores import CoreSettings
from all.parts.task import has_goals, has_images
from all.presets.registry import action_kind
from all.presets.run_settings import RunSettings

AUTO = "auto"
HOLDOUT = 0.2
FEW_STEPS, USUAL_STEPS, MANY_STEPS = 50_000, 100_000, 500_000
# At the paper's weight of 1, cql only takes the noise out of a log's rule. At 0.1 it gains more, but from a short log
# it may run a machine until it breaks. Longer returns keep values near those that the log has seen.
BOLDER_CQL = {"conservative_weight": 0.3, "n_steps": 3}
# With an update at every step, a higher learning rate or smaller values drown the gaps between actions in noise.
FEW_STEP_DQN = {"norm": "layer", "dueling": True, "n_steps": 3, "lr": 3e-4, "reward_scale": 3}
FEW_STEP_DQN |= {"target_update_frequency": 100, "replay_start_size": 500}
# The shortest runs gain more from a second update. Longer ones overestimate, which a second critic curbs.
TWO_UPDATES, TWO_CRITICS = {"update_frequency": 0.5}, {"update_frequency": 1.0, "n_critics": 2}
# Longer returns follow held random actions, which underrates every action but the greedy one, and so can keep it.
ONE_STEP = {"n_steps": 1}
# The lower of two targets stops overestimates from compounding in long runs (arXiv 2002.06487).
MAXMIN = {"n_critics": 2}
SHORT_RUN, TWO_UPDATES_UP_TO, EXPLORING = 10_000, 20_000, 5_000  # steps


class Pick(NamedTuple):
    agent: str
    reason: str
    numbers: dict[str, Any]


def pick(spaces: tuple[Space, Space], settings: Mapping[str, Any], has_environment: bool) -> Pick:
    run, kind = RunSettings.pick({"steps": USUAL_STEPS, **settings}), action_kind(spaces[1])
    if run.dataset is not None:
        return _for_a_log(spaces[1], not (has_environment or settings.get("duration")))
    budget, is_continuous = {"steps": run.steps}, kind in ("continuous", "hybrid")
    if CoreSettings.pick(settings).core != "none":
        return Pick("ppo", "it trains a recurrent network fastest", budget)
    if kind == "multi-discrete":
        return Pick("ppo", "the action is MultiDiscrete", budget)
    if has_goals(spaces[0]):
        return Pick(
            "sac" if is_continuous else "ddqn", "there are goals, which are best learned from a replay buffer", budget
        )
    if run.steps <= FEW_STEPS:
        reason = f"{run.steps:,} steps are few, so each is learned from many times"
        pace = dict(TWO_UPDATES if run.steps <= TWO_UPDATES_UP_TO else TWO_CRITICS)
        pace["exploration_fraction"] = min(0.3, EXPLORING / max(run.steps, 1))
        if is_continuous:
            return Pick("xqc", reason, budget | TWO_UPDATES if run.steps <= SHORT_RUN else budget)
        return Pick("ddqn", reason, budget | FEW_STEP_DQN | pace)
    critics = {} if has_images(spaces[0]) else MAXMIN
    if isinstance(spaces[0], Discrete) and not is_continuous:
        reason = "the states can be counted, so their values can be learned one by one"
        return Pick("ddqn", reason, budget | critics | ONE_STEP)
    if run.steps < MANY_STEPS and not is_continuous:
        return Pick("dqn", "the actions are discrete, and it explores those better than ppo", budget | critics)
    return Pick("ppo", f"{run.steps:,} steps are enough for the fastest and steadiest agent", budget)


def _for_a_log(action_space: Space, holds_out: bool) -> Pick:
    """With an environment to evaluate in, nothing need be held out. Estimates need steps of one length."""
    numbers: dict[str, Any] = {"holdout": HOLDOUT} if holds_out else {}
    kind = action_kind(action_space)
    if kind == "continuous":
        return Pick("iql", "the actions are continuous", numbers)
    if kind == "discrete":
        return Pick("cql", "the actions are discrete", numbers | BOLDER_CQL)
    return Pick("bc", f"no other offline agent takes {kind} actions; it copies the log, and cannot beat it", numbers)
