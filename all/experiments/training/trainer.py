"""The agent and what it learns from: a dataset first, if there is one, and then its environments."""

import logging
from dataclasses import replace
from typing import Any

from all.core import InputError, Stateful
from all.core.aliases import keeping_aliases
from all.core.random import derive_seed, random_state
from all.datasets import Dataset
from all.drivers.learner import Learner
from all.environments.source import Source
from all.experiments.inheritance import inherit
from all.experiments.interaction import Episode, Interaction
from all.experiments.offline.holdout import Holdout
from all.experiments.offline.logged import fill
from all.experiments.offline.seen import Seen, read_seen, remember, unseen
from all.experiments.offline.training_data import training_data
from all.experiments.training.callbacks import Curriculum
from all.experiments.training.info_keys import InfoKeys
from all.policies.trained_range import TrainedRange
from all.presets.run_preset import RunPreset
from all.storage.folder import RunFolder
from all.storage.policy_file import loose_tensors, policy_of, restore_loose_tensors
from all.storage.record import UNRECORDED

TRAINING_SEED = 0


class _AgentAlone(Stateful):
    """Saves the agent under the name that an `Interaction` does."""

    def __init__(self, agent: Learner) -> None:
        self.agent = agent


_log = logging.getLogger("all")


class Trainer:
    """With no environment, there is no `source` and no `interaction`."""

    def __init__(
        self,
        preset: RunPreset,
        learner: Learner,
        source: Source | None,
        interaction: Interaction | None,
        holdout: Holdout | None,
    ) -> None:
        self.preset, self.learner, self.interaction = preset, learner, interaction
        self._source, self._holdout = source, holdout
        self.environment = interaction.environment if interaction else None
        self.curriculum = Curriculum(self.environment)
        self.info_keys = InfoKeys(preset, interaction) if interaction else None
        self.root: Stateful = interaction or _AgentAlone(learner)  # of all that a checkpoint has of the agent
        self.range = TrainedRange(preset.observation_space)
        if interaction and not (source and source.game):
            interaction.observer = self.range.observe
        self.notes: list[str] = []  # to tell when training starts
        self.found: dict[str, Any] = {}  # what `begin` adds to the run's record
        self.seen: list[Seen] = []  # the logs that `begin` finds the policy learns from
        self.has_begun = False
        self.longest_logged = 0
        self.followers_signal: int | None = None  # a stop signal that another rank has received

    @property
    def steps(self) -> int:
        return self.interaction.steps if self.interaction else 0

    @property
    def position(self) -> int:
        """Offline updates, then steps: the axis of logs and intervals."""
        return self.learner.offline_updates + self.steps

    @property
    def n_envs(self) -> int:
        return self.preset.environment.n_envs

    @property
    def has_pending_actions(self) -> bool:
        return self.interaction is not None and self.interaction.pending is not None

    def policy(self) -> dict[str, Any]:
        """What a policy file holds. It shares memory with the agent."""
        return policy_of(self.learner, self.range.ends())

    def can_save_after_fault(self) -> bool:
        return True

    def begin(self, dataset: Dataset | None = None) -> None:
        """What a run does once, before its first checkpoint. `dataset` is the run's own, if it is read already."""
        settings, self.has_begun = self.preset.run, True
        self.notes += self.preset.notes
        if settings.init:
            self.notes.append(inherit(self.learner, self.preset, settings.init, self.range))
            self.seen += read_seen(RunFolder(settings.init).seen)
        if settings.dataset is not None:
            self._fill(dataset)
        if self.environment:
            self.environment.start(derive_seed(settings.seed, TRAINING_SEED))
            self.found["masked"] = bool(self.environment.reader.is_masked)

    def join(self, record: dict[str, Any], is_new: bool) -> None:
        """Called once the run has its folder, before any checkpoint is loaded."""
        if is_new:
            if not self.has_begun:
                self.begin()
        elif self.environment and not (record.get("masked") or self.environment.player_names):
            self.environment.reader.is_masked, self.environment.reader.began_unmasked = False, True

    def advance(self, until: float) -> list[tuple[int, Episode]]:
        """One offline update or one step, or more but not past `until`. Gives each finished episode, after its step."""
        if self.interaction is None or self.position < self.preset.run.offline_updates:
            self.learner.learn_offline()  # type: ignore[attr-defined]
            return []
        return [(self.position, episode) for episode in self.interaction.step()]

    def state_dict(self) -> dict[str, Any]:
        state = {**self.root.state_dict(), "loose": loose_tensors(self.learner), "random": random_state()}
        state["trained_range"] = self.range.for_checkpoint()
        if self.curriculum.attributes:
            state["curriculum"] = self.curriculum.state_dict()
        if self.info_keys:
            state["info_keys"] = self.info_keys.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """All but the random state, which is set once everything else has loaded."""
        self.range.resume(state.get("trained_range"))
        if "curriculum" in state:
            self.curriculum.load_state_dict(state["curriculum"])
        if self.info_keys and "info_keys" in state:
            self.info_keys.load_state_dict(state["info_keys"])
        with keeping_aliases(self.root):
            restore_loose_tensors(self.learner, state["loose"])
            self.root.load_state_dict(state)

    def _fill(self, dataset: Dataset | None) -> None:
        preset, source, holdout = self.preset, self._source, self._holdout
        if isinstance(preset.run.dataset, str) and preset.run.dataset == UNRECORDED:
            raise InputError(
                "this run has no checkpoint, and its dataset had no path; pass it as Run(DIR, dataset=...)"
            )
        dataset = training_data(preset, source, self.learner.logged_info_keys, dataset)
        for key in preset.limits.keys() - dataset.extras.keys():
            _log.warning("The dataset has no %r, so all its steps count as free of that cost.", key)
        learned = holdout.split(dataset, unseen(dataset, self.seen)) if holdout else dataset
        fill(self.learner, preset, learned)
        self.range.observe_log(learned.observations, learned.done)
        self.seen += remember(dataset, holdout.used if holdout else None)
        self.found["masked"] = "action_mask" in dataset.extras
        if dataset.episodes > 1:
            self.longest_logged = int(dataset.lengths.max())
        self.notes.append(f"Dataset: {dataset.summary()}")
        if holdout:
            self.notes.append(holdout.note())
        if dataset.schema:
            self.found["schema"] = replace(dataset.schema, has_environment=bool(source)).to_json()
