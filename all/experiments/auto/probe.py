"""What a little random play shows of a problem."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box

from all.core import StateArray
from all.core.items import find_items, has_items
from all.core.random import derive_seed, forked_random
from all.core.spaces import leaf_spaces, space_tree
from all.core.tree import Tree, tree_map, tree_paths
from all.environments import VectorEnvironment
from all.environments.copies import Copies
from all.environments.habits import TRIED_STEPS
from all.environments.source import Source
from all.experiments.auto.memory import Columns, past_helps
from all.experiments.evaluation.players import RandomPlay
from all.experiments.evaluation.testbed import Seeding, Testbed
from all.extensions import Durations
from all.extensions.days import Played, columns_of, find_days
from all.parts.task import has_goals, has_pictures
from all.policies.layout import ActionLayout
from all.presets.run_preset import RunPreset

PROBE_SEED, PROBED_STEPS = 7, 3_000
LONGEST_SPELL = 64  # steps for which a random action is held; fresh noise at every step would never wear a machine out


@dataclass(frozen=True)
class Findings:
    """`None` is what the probe could not tell. An action's effect on reward lasts for about `effect` steps, and that
    on the observation for `trace`, by so many `twins`."""

    steps: int = 0
    seeding: Seeding | None = None
    length: int | None = None  # of the longest episode
    random: float | None = None  # the mean return
    terminates: bool = False
    is_day: bool | None = None
    pays_late: bool = False
    is_sparse: bool = False
    effect: float | None = None
    trace: float | None = None
    twins: int = 0
    past_helps: bool = False
    items: int = 0
    is_table: bool = False  # actions relate to the items, whose rows are not a guess at a flat vector's layout
    are_alike: bool = False  # as a table's rows usually are, where vectors' entries may be a robot's joints

    def __str__(self) -> str:
        found = []
        if self.pays_late:
            found.append("an episode's last step pays")
        elif self.is_sparse:
            found.append("random play seldom changes the reward")
        elif self.effect:
            found.append(f"an action matters for about {self.effect:.0f} step{'s' if self.effect >= 1.5 else ''}")
        if self.is_day is not None:
            found.append("the task is over when an episode is" if self.is_day else "a time limit only cuts the task")
        if self.past_helps:
            found.append("the past helps")
        if self.items:
            found.append(f"the observation has {self.items} rows that may be items")
        return "; ".join(found) or "nothing that would guide it"


NOTHING_FOUND = Findings()


class Episode(NamedTuple):
    observations: np.ndarray  # [row, column], with the last one
    actions: list[Tree]
    rewards: np.ndarray
    durations: np.ndarray
    end: str  # terminated, truncated, or empty where the probe left it


class Effect(NamedTuple):
    lags: np.ndarray  # in typical steps
    shares: np.ndarray


def probe(preset: RunPreset, source: Source, budget: int, is_out_of_time: Callable[[], bool] = bool) -> Findings:
    """By about `budget` steps. Each episode is played twice, the second time with one action changed."""
    spaces = preset.observation_space, preset.action_space
    items = find_items(*spaces) if has_items(*spaces) else None
    found = Findings()
    if items and not (items.padded or has_goals(spaces[0])):  # a Sequence or a Graph is a set to any agent
        leaves = dict(tree_paths(space_tree(spaces[0])))
        has_rows = all(items.count in leaves[path].shape for path in items.rows)
        found = Findings(items=items.count, is_table=has_rows and items.is_acted_on)
        found = replace(found, are_alike=all(len(leaves[path].shape) == 2 for path in items.rows))
    if source.game or has_pictures(preset.observation_space):
        return found
    one = replace(preset.environment, n_envs=1, env_workers=0, replay_actions="off")
    with forked_random(derive_seed(preset.run.seed, PROBE_SEED)), closing(source.build(one)) as environment:
        if not isinstance(environment, Copies):
            return found
        share = max(budget * 9 // 10 - TRIED_STEPS, budget // 2)  # the rest tries its seeding
        player = _Player(environment, preset.parts[Durations.Config].duration, share, is_out_of_time)
        pairs = list(player.pairs(derive_seed(preset.run.seed, PROBE_SEED)))
        spent = environment.steps
    episodes = [first for first, _ in pairs]
    whole = [each for each in episodes if each.end]
    with closing(Testbed(source, preset, preset.run.seed)) as testbed:
        seeding = testbed.try_seeding(preset, RandomPlay(preset.action_space), max(budget // 30, 1), is_out_of_time)
        spent += testbed.steps
    is_day, pays_late = find_days([Played(x.observations, x.rewards, x.end == "truncated") for x in whole])
    twins = [(first, twin) for first, twin in pairs if twin]
    deviations = np.concatenate([each.observations for each in episodes]).std(0)
    on_reward = _effects(twins, lambda episode: episode.rewards[:, None])
    on_readings = _effects(twins, lambda episode: episode.observations[1:] / np.where(deviations > 0, deviations, 1))
    # An action that shows only later was hidden meanwhile. The regression cannot tell a table's rows apart.
    remembers = bool(on_readings) and not any(shares[0] for _, shares in on_readings)
    if not found.is_table and any(isinstance(leaf, Box) for leaf in leaf_spaces(spaces[0])):
        remembers = remembers or past_helps([_columns(each, ActionLayout(spaces[1])) for each in episodes])
    changes = np.concatenate([np.diff(each.rewards) for each in episodes])
    return replace(
        found,
        steps=spent,
        seeding=seeding,
        length=max((len(each.rewards) for each in whole), default=preset.time_limit),
        random=statistics.fmean(each.rewards.sum() for each in whole) if whole else None,
        terminates=any(each.end == "terminated" for each in whole),
        is_day=is_day,
        pays_late=pays_late,
        is_sparse=bool(np.count_nonzero(changes) < 0.02 * len(changes)),
        effect=_lasting(on_reward, 0.9),
        trace=_lasting(on_readings, 0.99),
        twins=len(twins),
        past_helps=remembers,
    )


def _effects(twins: list[tuple[Episode, Episode]], columns: Callable[[Episode], np.ndarray]) -> list[Effect]:
    """Of each changed action that had any on `columns`."""
    unit = statistics.fmean([x for first, _ in twins for x in first.durations] or [1]) or 1
    effects = []
    for first, twin in twins:
        count = min(len(first.rewards), len(twin.rewards))
        changed = next((at for at in range(count) if first.actions[at] is not twin.actions[at]), count)
        is_repeated = np.array_equal(first.observations[: changed + 1], twin.observations[: changed + 1])
        gaps = abs(columns(first)[changed:count] - columns(twin)[changed:count]).sum(1)
        if is_repeated and gaps.any():
            effects.append(Effect(np.cumsum(first.durations[changed:count]) / unit, gaps / gaps.sum()))
    return effects


def _lasting(effects: list[Effect], share: float) -> float | None:
    """The time within which this share of them has come."""
    if not effects:
        return None
    lags, weights = map(np.concatenate, zip(*effects, strict=True))
    order = lags.argsort()
    return max(1.0, float(lags[order][np.searchsorted(weights[order].cumsum(), share * len(effects))]))


def _columns(episode: Episode, layout: ActionLayout) -> Columns:
    parts = layout.split(tree_map(lambda *steps: torch.cat(steps), *episode.actions))
    actions = np.concatenate([part.double().numpy() for part in parts if part is not None], 1)
    return Columns(episode.observations, actions, episode.rewards)


class _Player:
    def __init__(
        self, environment: VectorEnvironment, duration: str | None, budget: int, is_out_of_time: Callable[[], bool]
    ) -> None:
        self._environment, self._duration, self._budget = environment, duration, budget
        self._layout, self._is_out_of_time = ActionLayout(environment.action_space), is_out_of_time

    def pairs(self, seed: int) -> Iterator[tuple[Episode, Episode | None]]:
        """Two whole episodes come first, where the budget has room for them."""
        firsts = [self._play(derive_seed(seed, 0), [], max(self._budget * 2 // 5, 1))]
        while self._left > self._budget // 2 or (len(firsts) < 2 and self._left > 0):
            firsts.append(self._play(derive_seed(seed, len(firsts)), [], self._budget * 2 // 5))
        for number, first in enumerate(firsts):
            most = min(len(first.actions), self._left)
            changed = int(torch.randint(max(most // 4, 1), ()))
            actions = [None if at == changed else each for at, each in enumerate(first.actions)]
            yield first, self._play(derive_seed(seed, number), actions, most) if most > 1 else None

    @property
    def _left(self) -> int:
        return 0 if self._is_out_of_time() else self._budget - self._environment.steps

    def _play(self, seed: int, planned: list[Tree], most: int) -> Episode:
        """An action that is not `planned`, or no longer legal, is drawn."""
        states: list[StateArray] = [self._environment.reset(seed)]
        actions: list[Tree] = []
        spell = 0
        while not actions or not (states[-1].done[0] or len(actions) >= most or self._is_out_of_time()):
            mask, at = states[-1].get("action_mask"), len(actions)
            action = planned[at] if at < len(planned) else actions[-1] if spell > 0 else None
            if action is None or not self._is_legal(action, mask):
                action, spell = self._layout.random(1, mask), min(int(1 / (1 - float(torch.rand(())))), LONGEST_SPELL)
            spell -= 1
            actions.append(action)
            states.append(self._environment.step(action))
        last = states[-1]
        return Episode(
            np.stack([columns_of(each.observation) for each in states]),
            actions,
            np.array([float(each.reward[0]) for each in states[1:]]),
            np.array([float(each[self._duration][0]) if self._duration in each else 1.0 for each in states[1:]]),
            "" if not last.done[0] else "truncated" if last.mask[0] else "terminated",
        )

    def _is_legal(self, action: Tree, mask: torch.Tensor | None) -> bool:
        if mask is None:
            return True
        firsts = torch.tensor([0, *self._layout.choices[:-1]]).cumsum(0)
        return bool(mask[0, firsts + self._layout.split(action)[0][0]].all())
