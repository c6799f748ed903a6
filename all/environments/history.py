import operator
from typing import Any

import numpy as np

from all.core import Stateful
from all.core.saving import decode, encode
from all.core.tree import Tree, tree_map


class ActionHistory(Stateful):
    """Each environment's latest seed, and the actions taken since: enough to play it back to where it stands.

    Simulators such as MuJoCo, Box2D and ALE cannot be pickled, but all of them repeat themselves from a seed.
    """

    saved = ("seeds", "seeded_at", "length")

    def __init__(self, n_envs: int, limit: int = 200_000) -> None:
        self.limit = limit
        self.seeds: list[int | None] = [None] * n_envs
        self.seeded_at = [0] * n_envs  # the value of `length` when each was seeded
        self.length = 0
        self._actions: list[Tree] = []  # the latest calls' actions, and who was held in each
        self._held: list[list[bool]] = []

    @property
    def is_complete(self) -> bool:
        return None not in self.seeds and len(self._actions) >= self.length - min(self.seeded_at)

    def append(self, actions: Tree, held: list[bool]) -> None:
        self.length += 1
        self._actions.append(actions)
        self._held.append(held)
        if len(self._actions) > self.limit:  # an episode may never end
            self._keep_last(self.limit // 2)

    def take_back(self) -> None:
        """Forget the last call, which failed."""
        self.length -= 1
        del self._actions[-1], self._held[-1]

    def seeded(self, seeds: dict[int, int | None]) -> None:
        for index, seed in seeds.items():
            self.seeds[index], self.seeded_at[index] = seed, self.length
        self._keep_last(self.length - min(self.seeded_at))

    def calls(self) -> list[tuple[int, Tree, list[bool]]]:
        """Each kept call's number, actions and held environments."""
        return list(zip(range(self.length - len(self._actions), self.length), self._actions, self._held, strict=True))

    def state_dict(self) -> dict[str, Any]:
        actions = tree_map(lambda *leaves: np.stack(leaves), *self._actions) if self._actions else None
        return {**super().state_dict(), "actions": encode(actions), "held": encode(np.array(self._held, bool))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        actions, self._held = decode(state["actions"]), decode(state["held"]).tolist()
        self._actions = [tree_map(operator.itemgetter(call), actions) for call in range(len(self._held))]

    def _keep_last(self, count: int) -> None:
        surplus = max(0, len(self._actions) - count)
        del self._actions[:surplus], self._held[:surplus]
