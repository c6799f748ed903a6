"""A policy with the environment that it plays in: a trained one, a scripted one (a rule), or random play."""

import os
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium import Space

from all.agents import IndependentMultiagent
from all.core import Agent, InputError, State
from all.core.devices import running_on
from all.core.imports import reference_to
from all.core.random import derive_seed, forked_random
from all.core.settings import convert
from all.core.tree import Tree
from all.drivers.learner import Learner
from all.environments.settings import EnvironmentSettings, GameSettings
from all.environments.source import Source
from all.experiments.evaluation.comparison import Comparison
from all.experiments.evaluation.scores import Evaluation
from all.experiments.evaluation.spread import across
from all.experiments.evaluation.testbed import LONGEST_TRIAL, Plan, Testbed
from all.experiments.evaluation.wrapping import require_same_effect
from all.experiments.process import torch_for_run
from all.extensions import Teacher
from all.policies.layout import ActionLayout
from all.policies.rule import RulePolicy, is_controller
from all.presets.bodies import BodySettings
from all.presets.capacity import make_room
from all.presets.run_preset import RunPreset
from all.presets.run_settings import EVALUATION_EPISODES, RunSettings
from all.presets.team import TeamPreset
from all.serving.prediction import WITHOUT_ENVIRONMENT, load_learner
from all.serving.resizing import Resizer
from all.storage.folder import RunFolder
from all.storage.record import read_record

VARIED_EPISODES = 100  # so that each part of a range has some


class Player(NamedTuple):
    preset: RunPreset
    agent: Any
    source: Source

    def elsewhere(self, env: Any, env_kwargs: Any) -> "Player":
        """`env_kwargs` override the current ones, which are dropped if `env` is given."""
        kwargs = EnvironmentSettings(env_kwargs=env_kwargs).env_kwargs
        return Player(self.preset.in_another(env, kwargs), self.agent, self.source if env is None else Source(env))

    def fitted(self) -> "Player":
        """For as many items as its environment has, if they share a network."""
        if not self.preset.items:
            return self
        settings = replace(self.preset.environment, n_envs=1, env_workers=0, observation_offset=None)
        with forked_random(0), closing(self.source.build(settings)) as one:
            make_room(one, replace(settings, max_items=(), max_edges=()))
            return self.sized_for(one.state_space, one.action_space, keeps_room=True)

    def sized_for(self, observations: Space, actions: Space, keeps_room: bool = False) -> "Player":
        if not (self.preset.items and isinstance(self.agent, Learner)):
            return self
        resizer = Resizer(self.preset, self.agent)
        return Player(*resizer.resized(resizer.size_in(observations, actions, keeps_room), actions), self.source)

    def varied(self, ranges: Any) -> "Player":
        """`ranges` replace the current ones."""
        preset = replace(self.preset, environment=replace(self.preset.environment, vary=ranges))
        return self._replace(preset=preset).fitted()

    def evaluate(
        self,
        episodes: int | None,
        seed: int,
        opponents: str = "self",
        baseline: Any = None,
        trust: bool = False,
        rare_costs: Collection[str] = (),
    ) -> Evaluation:
        preset, seed, ranges = self.preset, RunSettings(seed=seed).seed, self.preset.environment.vary
        usual = VARIED_EPISODES if ranges else EVALUATION_EPISODES
        episodes = convert("episodes", int, usual if episodes is None else episodes)
        is_game = isinstance(preset.environment, GameSettings)
        if episodes < 1:
            raise InputError(f"--episodes must be at least 1, not {episodes}")
        if GameSettings(opponents=opponents).opponents != "self" and not is_game:  # type: ignore[arg-type]
            raise InputError(f"--opponents needs a game of several players, and {self.source.name} is not one")
        if baseline is not None and is_game:
            raise InputError("--baseline compares single policies; in a game, use --opponents random")
        players = [self] if baseline is None else [self, self.rival(baseline, trust)]
        has_rule = any(isinstance(each.agent, RulePolicy) for each in players)
        plan = Plan(episodes, preset.run.longest_episode, trial_steps=LONGEST_TRIAL if episodes > 1 else 0)
        with (
            running_on(preset.run.device),
            torch_for_run(preset.run.threads, seed),
            closing(Testbed(self.source, preset, seed, opponents, one_copy=has_rule)) as testbed,
        ):
            scores = [testbed.play(x.preset, x.agent, plan, derive_seed(seed), rare_costs=rare_costs) for x in players]
        result = scores[0] if baseline is None else Comparison.of(*scores)
        return across(result, ranges) if ranges else result

    def rival(self, baseline: Any, trust: bool) -> "Player":
        """A rule or another run, in this one's environment, which must show a run what its own did."""
        if is_rule(baseline):
            return rule_player(baseline, self.preset, self.source)
        is_path = isinstance(baseline, (str, os.PathLike))
        folder, objects = RunFolder(baseline if is_path else baseline.path), {} if is_path else baseline._objects
        names = [reference_to(each) for each in self.preset.environment.wrapper]
        record = read_record(folder.config)  # one that had no environment does not know what wrapped its data
        unused = dict(WITHOUT_ENVIRONMENT)
        if may_differ := record["env"] and record["settings"].get("wrapper", []) != names:
            del unused["wrapper"]  # so they take trust, or come with the run
        preset, learner = load_learner(folder, None, "cpu", {**objects, **unused, "trust": trust})
        spaces = self.preset.observation_space, self.preset.action_space
        if may_differ:
            require_same_effect(self.source, self.preset, preset.environment.wrapper)
        return Player(preset.in_simulator(), learner, self.source).sized_for(*spaces)


class RandomPlay(Agent):
    def __init__(self, action_space: Space) -> None:
        self._layout = ActionLayout(action_space)

    def for_evaluation(self) -> "RandomPlay":
        return self

    def act(self, state: State) -> Tree:
        return self._layout.random(len(state), state.get("action_mask"))


def is_rule(given: object) -> bool:
    """Whether `given` is a scripted policy, rather than a run."""
    if not isinstance(given, str):
        return isinstance(given, type) or is_controller(given)
    return ":" in given and given.rpartition(":")[2].replace(".", "_").isidentifier() and not os.path.isdir(given)


def rule_player(rule: object, preset: RunPreset, source: Source, plain_loop: bool = True) -> Player:
    policy = RulePolicy(rule, preset.observation_space, preset.action_space, preset.offsets, plain_loop)
    return Player(replace(_without_bodies(preset), name=policy.name), policy, source)


def random_player(preset: RunPreset, source: Source) -> Player:
    if isinstance(preset, TeamPreset):
        team = IndependentMultiagent({each.name: RandomPlay(each.action_space) for each in preset.players})
        return Player(preset, team, source)
    return Player(_without_bodies(preset), RandomPlay(preset.action_space), source)


def baseline_players(player: Player) -> dict[str, Player]:
    """What a trained policy is set beside: random play, and its teacher."""
    preset, _, source = player
    if isinstance(preset.environment, GameSettings) and preset.environment.eval_opponents != "random":
        return {}  # against each other, good players may score just as bad ones do
    players = {"random": random_player(preset, source)}
    if (teacher := preset.parts[Teacher.Config].teacher) is not None and not source.game:
        players["teacher"] = rule_player(teacher, preset, source, plain_loop=False)
    return players


def _without_bodies(preset: RunPreset) -> RunPreset:
    return replace(preset, bodies=BodySettings(), frame_space=preset.observation_space)
