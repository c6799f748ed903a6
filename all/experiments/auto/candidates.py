"""From what the probe found to ideas worth trying, and from an idea to an agent's ordinary settings."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium.spaces import Discrete

from all.core import InputError
from all.core.imports import import_object
from all.experiments.auto.legs import Candidate, Leg
from all.experiments.auto.opening import Entrants
from all.experiments.auto.probe import Findings
from all.extensions import Teacher
from all.parts.cores import CoreSettings
from all.parts.task import has_goals, has_pictures
from all.policies.layout import ActionLayout

SHORTEST, SHORT, SAFE, USUAL = 2, 25, 50, 100  # horizons
STRIDE = 3  # between the horizons that are tried
FEW_STEPS = 100_000
ROLLOUTS, LONGEST_ROLLOUT = 200, 640  # in an on-policy run; steps of each environment
MOST_UPDATES = 40_000  # of an off-policy run, or a long one would take hours
COARSE, FINE = 0.7, 0.2  # σ of evolution from nothing, and from a trained policy


class Idea(NamedTuple):
    """`horizon` is 1 / (1 − γ). With none, the agent keeps its own γ."""

    agent: str
    horizon: int | None = None
    averages: bool = False
    items: str = ""  # the encoder that shares a network among them
    explores: bool = False
    evolved: tuple[int, ...] | None = None  # the hidden layers of a policy that is found by evolution alone


class Candidates:
    def __init__(self, field: Entrants, findings: Findings) -> None:
        self._request, self._preset, self._findings = field.request, field.preset, findings
        preset = field.preset
        self._is_probed = findings.steps > 0 and not has_goals(preset.observation_space)
        self._is_continuous = ActionLayout(preset.action_space).size > 0
        teacher = preset.parts[Teacher.Config].teacher
        self._has_teacher = teacher is not None
        self._has_teacher_with_memory = self._has_teacher and not inspect.isfunction(import_object(teacher))
        self._shared = "set" if findings.are_alike else "slots"
        self._longest = STRIDE * max(findings.length or 0, USUAL if findings.terminates or not findings.length else 0)

    def first(self, agent: str) -> Idea:
        """The safest."""
        found = self._findings
        if not self._is_probed:
            return Idea(agent)
        plain = Idea(agent, self._safe_horizon())
        averages = found.past_helps or self._has_teacher_with_memory
        shared = self._shared if found.is_table else ""
        ideas = (plain._replace(averages=past, items=rows) for rows in (shared, "") for past in (averages, False))
        return next(filter(self._fits, ideas), plain)

    def to_evolve(self) -> list[Idea]:
        """Linear and tiny policies, since each weight is a dimension to search."""
        linear = Idea("ppo", items="set" if self._findings.is_table else "", evolved=())
        ideas = [linear, linear._replace(evolved=(8,))] + [linear._replace(averages=True)] * self._findings.past_helps
        return [idea for idea in ideas if self._fits(idea)]

    def polishing(self, leg: Leg, steps: int) -> Candidate:
        """Evolution from the last policy of a trial."""
        return self._candidate(leg.candidate.agent, {"evolve": FINE}, steps)._replace(start=leg.trial)

    def _safe_horizon(self) -> int | None:
        """One that is too long only slows learning, where one that is too short changes the best policy."""
        found = self._findings
        if found.pays_late:
            return self._longest
        if found.effect is None and found.is_day is None:
            return None  # its episodes were too long to tell, so training will
        if found.effect is None or found.is_sparse or (found.terminates and not found.is_day):
            return USUAL
        if max(found.effect, found.trace or 1) <= SHORTEST:  # nothing lasts, as far as so many twins can show
            return max(round(SAFE / found.twins**0.5), SHORTEST)
        length = found.length or 5 * USUAL
        return USUAL if found.is_day else round(min(length, max(SAFE, min(found.effect, length / 5, USUAL))))

    def near(self, idea: Idea) -> Iterator[Idea]:
        """Each differs from `idea` in one respect. The likelier gains come first."""
        for other in self._variants(idea) if self._is_probed else ():
            if self.of(other, FEW_STEPS * 10) != self.of(idea, FEW_STEPS * 10) and self._fits(other):
                yield other

    def effort(self, idea: Idea) -> float:
        """With a network for each row, a step teaches about as much as so many others."""
        return max(math.sqrt(self._findings.items / 3), 1) if idea.items else 1

    def _variants(self, idea: Idea) -> Iterator[Idea]:
        if self._findings.items and not self._findings.is_table:
            yield idea._replace(items="" if idea.items else self._shared)
        if self._findings.past_helps and not idea.averages:
            yield idea._replace(averages=True)
        if self._findings.is_sparse:
            yield idea._replace(explores=not idea.explores)
        if idea.horizon:
            yield idea._replace(horizon=max(round(idea.horizon / STRIDE), SHORTEST))
        yield idea._replace(averages=not idea.averages)
        if idea.horizon:
            yield idea._replace(horizon=max(min(idea.horizon * STRIDE, self._longest), idea.horizon))
        if idea.items:
            yield idea._replace(items="slots" if idea.items == "set" else "")
        yield idea._replace(explores=not idea.explores)

    def of(self, idea: Idea, steps: int) -> Candidate:
        """For a run of `steps`."""
        settings: dict[str, Any] = {}
        if idea.averages:
            settings["averages"] = True
        if idea.items:
            settings["encoder"] = idea.items
        if idea.evolved is not None:
            return self._candidate(idea.agent, settings | {"hidden": list(idea.evolved), "evolve": COARSE}, steps)
        if idea.horizon:
            is_whole_day = self._findings.is_day and idea.horizon >= self._longest
            settings["discount_factor"] = 1.0 if is_whole_day else round(1 - 1 / idea.horizon, 4)
        # A good policy may last far longer than random play did, and then needs a longer horizon.
        may_outlast = self._findings.terminates and not self._findings.is_day and idea.horizon == USUAL
        if may_outlast and "discount_factor" not in self._request.settings:
            settings["adapt_discount"] = True
        if self._findings.is_day:
            settings["truncation"] = "ends"
        if self._findings.is_day is False and not self._findings.is_sparse and idea.agent in ("ppo", "ddqn"):
            settings["time_baseline"] = True  # the observation does not tell the time, and the simulator may heed it
        if idea.explores and self._findings.is_sparse:
            settings["curiosity"] = True
        if self._is_probed:
            settings |= self._on_policy(idea, steps) if idea.agent == "ppo" else self._off_policy(idea, steps)
        return self._candidate(idea.agent, settings, steps)

    def _candidate(self, agent: str, settings: dict[str, Any], steps: int) -> Candidate:
        if not has_pictures(self._preset.observation_space):
            settings["threads"] = 1
        settings = {name: value for name, value in settings.items() if name not in self._request.settings}
        return Candidate(agent, {**settings, "schedule_steps": steps})

    def _fits(self, idea: Idea) -> bool:
        """Whether it goes with the spaces and the user's settings."""
        chosen, spaces = self.of(idea, 1).settings, (self._preset.observation_space, self._preset.action_space)
        builder = replace(self._request, agent=idea.agent, chosen=chosen, source=None, own_loop=True)
        try:
            builder.hyperparameters(n_envs=2).build(spaces)
        except InputError:
            return False
        return True

    def _on_policy(self, idea: Idea, steps: int) -> dict[str, Any]:
        """A longer run has larger rollouts. Minibatches soon stop growing, so what was compiled serves again."""
        if self._preset.parts[CoreSettings].core != "none":
            return {}
        if (self._has_teacher or idea.items) and steps <= FEW_STEPS:  # the defaults for these are made for short runs
            return {}
        rollout = min(max(2 ** round(math.log2(steps / ROLLOUTS)), 256), 8_192)
        # Episodes of one length run in step, so a shorter rollout would show the critic one phase of them at a time.
        n_steps = min(max((self._findings.length or LONGEST_ROLLOUT) + 1, 64), LONGEST_ROLLOUT)
        n_envs = min(2 ** round(math.log2(max(rollout / n_steps, 4))), 32)
        if self._preset.sources.get("n_envs") in ("given", "environment"):
            n_envs, n_steps = self._preset.environment.n_envs, 16
        settings: dict[str, Any] = {"n_envs": n_envs, "n_steps": max(rollout // n_envs, n_steps)}
        if idea.items:
            settings["minibatch_size"] = min(rollout // 4, 256)
        else:
            settings |= {"minibatch_size": min(rollout // 2, 512), "epochs": 8 if rollout < 2_048 else 5, "lr": 2e-3}
        if idea.horizon:
            # More steps average noise away, but not the critic's bias, so a longer run leans less on the critic.
            leaning = 0.2 if idea.horizon <= SHORT else 0.1 if idea.horizon < USUAL else 0.05
            settings["lam"] = round(1 - leaning * math.sqrt(min(FEW_STEPS / steps, 1)), 3)
        if self._is_continuous:
            settings["final_deviation"] = 0.03
            if idea.explores:
                settings["held_noise"] = 0.5
            elif not (self._has_teacher or idea.items):
                settings["initial_deviation"] = 0.5
        if idea.explores and not self._is_continuous:
            settings["entropy_weight"] = 0.04
        return settings

    def _off_policy(self, idea: Idea, steps: int) -> dict[str, Any]:
        """The fewer the steps, the more often each is learned from."""
        pace: float = max(round(steps / MOST_UPDATES), 1)  # steps for each update
        if steps <= (10_000 if self._is_continuous else 20_000):
            pace = 0.25 if self._is_continuous and steps <= 5_000 else 0.5
        n_steps = min(
            max(round(math.sqrt(idea.horizon or 1) / 2), 1), 16
        )  # or a far reward takes too long to come back
        is_delayed = self._findings.pays_late or idea.averages
        returns = {"n_steps": n_steps} if is_delayed and not self._preset.limits else {}
        if self._is_continuous:
            return {"update_frequency": pace, **returns}
        if isinstance(self._preset.observation_space, Discrete) and steps > MOST_UPDATES:
            # Longer returns follow held random actions, which underrates every action but the greedy one.
            return {"n_steps": 1, "n_critics": 2}
        # With an update at every step, a higher rate or smaller values drown the gaps between actions in noise.
        settings = {"norm": "layer", "dueling": True, "lr": 3e-4, "reward_scale": 3, "update_frequency": pace}
        settings |= returns if self._findings.pays_late else {}
        settings |= {"target_update_frequency": round(100 * max(pace, 1)), "replay_start_size": 500}
        # The lower of two targets stops overestimates from compounding in long runs (arXiv 2002.06487).
        return settings | {"n_critics": 1 if pace < 1 else 2, "exploration_fraction": round(min(0.3, 5_000 / steps), 3)}
