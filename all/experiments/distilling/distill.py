"""Fitting a tree on the states that it reaches itself, and measuring what it keeps of the policy's score.

This is DAgger (arXiv 1011.0686) with VIPER's weights, and its choice of the best round (arXiv 1805.08328).
"""

import os
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from all.core import Agent, InputError, Settings, State, setting
from all.core.extras import optional
from all.core.padding import Padding
from all.core.random import derive_seed
from all.core.state import as_array
from all.core.tree import Tree, tree_map
from all.experiments.distilling.source import source_of
from all.experiments.distilling.tree import Lessons, Node, count_leaves, fitted, leaf_for
from all.experiments.evaluation.choosing import is_at_least
from all.experiments.evaluation.comparison import Comparison
from all.experiments.evaluation.players import Player, random_player, rule_player
from all.experiments.evaluation.scores import Evaluation, number
from all.experiments.evaluation.testbed import Plan, Testbed
from all.experiments.process import torch_for_run
from all.parts.task import has_images
from all.policies.layout import ActionLayout
from all.presets.bodies import BodySettings
from all.presets.run_preset import RunPreset
from all.serving.entries import flat
from all.serving.inspection import probabilities, values
from all.storage.files import write_atomically, writing_to

ROUNDS, PIECE = 12, 2_000
FITTING_SEED, CHOOSING_SEED = 5, 6
LEARNING_SHARE, CHOOSING_SHARE = 9, 4  # each round plays these parts of the final episodes


@dataclass(frozen=True)
class Distilling(Settings):
    """Distilling"""

    leaves: int = setting(16, "the most leaves that the tree has", at_least=2, at_most=64)
    episodes: int = setting(100, "episodes that score it; each round of fitting plays a third as many", at_least=1)
    seed: int = setting(0, "random seed", at_least=0, below=2**63)


@dataclass(frozen=True)
class Distilled:
    """`scores` are those of the written rule, with the network's as their baseline, on episodes that chose nothing."""

    path: Path
    leaves: int
    scores: Comparison
    random: float

    @property
    def share(self) -> float | None:
        """Of the network's gain over random play, if it has any."""
        gain = self.scores.baseline - self.random
        return 1 + self.scores.difference / gain if gain > 0 else None

    def as_dict(self) -> dict[str, Any]:
        means = {"rule": self.scores.mean, "network": self.scores.baseline, "random": self.random, "share": self.share}
        return {"path": str(self.path), "leaves": self.leaves, **means, "evaluation": self.scores.as_dict()}

    def __str__(self) -> str:
        kept = (
            "the network does not beat it"
            if self.share is None
            else f"the tree keeps {self.share:.1%} of the network's gain over it"
        )
        return "\n".join(
            [
                f"{self.path}: a tree of {self.leaves} leaves",
                f"tree: {Evaluation.__str__(self.scores)}",
                f"network: {self.scores.other}",
                f"random play: {number(self.random)}; {kept}",
            ]
        )


def distill(
    player: Player, out: str | os.PathLike[str], wanted: Distilling, longest: int, rare_costs: Collection[str]
) -> Distilled:
    """`longest` is the run's longest episode, or 0 if none ended."""
    path, (preset, _, source) = Path(out).expanduser(), player
    _require_fit(player, path)
    limit = preset.environment.max_episode_steps or source.time_limit
    max_steps = preset.run.eval_max_steps or limit or max(PIECE, 5 * longest)
    plan, seed = Plan(wanted.episodes, max_steps, not (limit or longest)), wanted.seed
    with torch_for_run(preset.run.threads, seed), closing(Testbed(source, preset, seed)) as testbed:
        play = partial(testbed.play, rare_costs=rare_costs)
        tree = _best_tree(player, play, plan, wanted)
        written: dict[str, Any] = {}
        exec(source_of(tree, preset, []), written)  # what is scored is the file itself
        players = rule_player(written["rule"], preset, source), player, random_player(preset, source)
        ours, theirs, random = (
            play(x.preset, x.agent, plan._replace(skip=-(-plan.episodes // CHOOSING_SHARE)), derive_seed(seed))
            for x in players
        )
    remark = f"Over {plan.episodes} episodes it scored {number(ours.mean)}, and the network {number(theirs.mean)}."
    with writing_to(path):
        write_atomically(path, source_of(tree, preset, [remark]).encode())
    return Distilled(path, count_leaves(tree), Comparison.of(ours, theirs), random.mean)


def _require_fit(player: Player, path: Path) -> None:
    if path.suffix != ".py":
        raise InputError(f"cannot write a rule to {path}: its name must end in .py")
    if path.is_file() and b"A decision tree that was fitted" not in path.read_bytes()[:100]:
        raise InputError(f"{path} exists, and all distill did not write it; choose another name")
    if player.source.game:
        raise InputError(f"a rule plays alone, and {player.source.name} is a game of several players")
    if has_images(player.preset.observation_space):
        raise InputError("a small tree cannot read images, and this policy's observations have them")
    if Padding(player.preset.observation_space).sets:
        raise InputError("a small tree cannot read a Sequence or a Graph, and this policy's observations have one")
    if player.preset.policy_space is not player.preset.observation_space:
        raise InputError("a tree is fitted on whole observations, so it could read what is --critic-only")
    optional("sklearn.tree", "distill")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)


def _best_tree(player: Player, play: Callable[..., Evaluation], plan: Plan, wanted: Distilling) -> Node:
    """The network plays the first round. Each tree plays new episodes to learn, and all play the same to be scored."""
    pupil, plan = _Pupil(player), plan._replace(warns=False, is_endless=False)
    bodies = player.preset.bodies
    preset = replace(player.preset, bodies=BodySettings(max_change=bodies.max_change, averages=bodies.averages))
    learning, choosing = (
        plan._replace(episodes=-(-plan.episodes // share)) for share in (LEARNING_SHARE, CHOOSING_SHARE)
    )
    trees = []
    for number_ in range(ROUNDS):
        play(preset, pupil, learning._replace(goes_on=True), derive_seed(wanted.seed, FITTING_SEED, number_))
        trees.append(fitted(pupil.lessons(), preset.action_space, wanted.leaves, number_))
        pupil.tree = trees[-1]
    pupil.is_taught = False
    best: tuple[Node, Evaluation] | None = None
    for pupil.tree in trees:
        scores = play(preset, pupil, choosing, derive_seed(wanted.seed, CHOOSING_SEED))
        if best is None or is_at_least(scores, best[1], preset.run.best_by):
            best = pupil.tree, scores
    assert best
    return best[0]


class _Pupil(Agent):
    """Acts by its `tree`, if it has one. While it `is_taught`, the policy follows the same episodes and labels them."""

    def __init__(self, player: Player) -> None:
        self._preset: RunPreset = player.preset
        self._learner, self._layout = player.agent, ActionLayout(player.preset.action_space)
        self._past, self._offsets = player.preset.past, player.preset.offsets
        self._rows: list[Lessons] = []
        self.tree: Node | None = None
        self.is_taught = True

    def for_evaluation(self) -> "_Pupil":
        evaluator, preset = self._learner.for_evaluation(), self._preset
        evaluator.deterministic, evaluator.exploration, evaluator.observer = True, 0.0, self._weigh
        self._teacher = preset.bodies.wrap(evaluator, preset.environment, preset.fires)
        return self

    def lessons(self) -> Lessons:
        lessons = Lessons(*map(np.concatenate, zip(*self._rows, strict=True)))
        return lessons if lessons.weights.any() else lessons._replace(weights=np.ones_like(lessons.weights))

    def act(self, state: State) -> Tree:
        if "action_mask" in state:
            raise InputError("a tree cannot keep to an action mask, and this policy has one")
        own = self._past.own_part(state) if self._past else state  # type: ignore[arg-type]
        rows = flat(self._preset.observation_space, self._offsets.restored(tree_map(as_array, own.observation)))
        if self.is_taught:
            self._weights = np.ones(len(rows))
            labels = self._teacher.act(state)
            if isinstance(labels, list):
                raise InputError("a tree decides at every step, and this policy has a body that skips some")
            parts = (np.zeros((len(rows), 0), int) if x is None else as_array(x) for x in self._layout.split(labels))
            self._rows.append(Lessons(*(x[~as_array(state.done)] for x in (rows, *parts, self._weights))))
            if self.tree is None:
                return labels
        assert self.tree is not None
        indices, amounts = zip(*(leaf_for(self.tree, row) for row in rows.tolist()), strict=True)
        return self._layout.join(torch.tensor(indices), torch.tensor(amounts))

    def _weigh(self, states: State) -> None:
        """By what the worst choice would lose, where the agent can say: in value, or else in log probability."""
        if len(self._layout.choices) == 1 and not self._layout.size:
            with suppress(InputError):
                worth = values(self._learner, states) if hasattr(self._learner, "q") else None
                if worth is None or worth.ndim == 1:
                    worth = probabilities(self._learner, states).clamp(min=1e-6).log()
                self._weights = as_array(worth.amax(1) - worth.amin(1))
