"""Distributed training under torchrun. Rank 0 runs the usual loop and writes every file; the others follow it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from all.agents import VPG
from all.core import InputError, Interrupted
from all.core.devices import running_on
from all.core.random import derive_seed, random_state, set_random_state
from all.core.ranks import Ranks
from all.environments.source import Source
from all.experiments.interaction import Episode
from all.experiments.process import torch_for_run
from all.experiments.stopping import StopSignals
from all.experiments.training import Sitting, Training
from all.presets.run_preset import RunPreset
from all.presets.team import TeamPreset
from all.storage.checkpoint import without_known_blocks
from all.storage.folder import RunFolder
from all.storage.record import restore_preset, restore_source

RANK_SEED = 2


class Leader(Training):
    def __init__(
        self, preset: RunPreset, source: Source | None, sitting: Sitting, resources: ExitStack, ranks: Ranks
    ) -> None:
        _require_shareable(preset)
        super().__init__(preset, source, sitting, resources)
        self._ranks, self._overshoot = ranks, preset.environment.n_envs * ranks.size
        self.learner.share_with(ranks)

    @property
    def steps(self) -> int:
        return self.learner.steps

    def run(self, folder: RunFolder, record: dict[str, Any], signals: StopSignals, is_own: bool) -> None:
        _order(self._ranks, "prepare", record)
        super().run(folder, record, signals, is_own)

    def _rescue(self) -> None:
        """The other ranks are in the middle of a step, so the last checkpoint stays."""

    def _start_afresh(self) -> None:
        super()._start_afresh()
        _order(self._ranks, "begin", (self.learner.networks().state_dict(), self.learner.reward_scaler.state_dict()))

    def _work(self, until: float) -> None:
        _order(self._ranks, "play", until)
        reports, n_envs = self._ranks.gather((_play(self, until), None)), self._preset.environment.n_envs
        finished = [
            (step, episode._replace(env=rank * n_envs + episode.env))
            for rank, (episodes, _) in enumerate(reports)
            for step, episode in episodes
        ]
        for step, episode in sorted(finished, key=lambda pair: (pair[0], pair[1].env)):
            self._call_back(self._sitting.on_episode, self._journal.episode(step, episode))
        for _, signal in reports:
            self._signals.received = self._signals.received or signal
        self._journal.progress.update(self.position)

    def _state(self) -> dict[str, Any]:
        _order(self._ranks, "save")
        return {**super()._state(), "ranks": dict(enumerate(self._ranks.gather(None)))}

    def _load(self, state: dict[str, Any]) -> None:
        super()._load(state)
        self._ranks.scatter([("load", own) for own in state["ranks"].values()])


@contextmanager
def leading(ranks: Ranks | None) -> Iterator[list[Path]]:
    """Tells the other ranks how rank 0's call ended. Put the run's folder in the list.

    After any other error they may be in the middle of an update, and learn of it when this process ends.
    """
    outcome: list[Path] = []
    try:
        yield outcome
    except Interrupted as stop:
        _order(ranks, "interrupted", stop.signal_number)
        raise
    _order(ranks, "end", outcome[0])


def follow(ranks: Ranks, given: dict[str, Any]) -> RunFolder:
    with ExitStack() as resources:
        signals = resources.enter_context(StopSignals())
        sent: set[str] = set()
        training: Any = None
        signals.watch_simulators()
        while True:
            order, content = ranks.scatter()
            if order == "end":
                return RunFolder(content)
            if order == "interrupted":
                raise Interrupted(content, "rank 0 has saved the run")
            if order == "prepare":
                training = _own_training(ranks, content, given, resources)
            elif order == "begin":
                training.begin()
                training.learner.adopt(content[0])
                training.learner.reward_scaler.load_state_dict(content[1])
            elif order == "load":
                training.interaction.load_state_dict(content)
                set_random_state(content["random"])
            elif order == "play":
                ranks.gather((_play(training, content), signals.received))
            else:
                state = {**training.interaction.state_dict(), "random": random_state()}
                state, sent = without_known_blocks(state, sent)
                ranks.gather(state)


def _own_training(ranks: Ranks, record: dict[str, Any], given: dict[str, Any], resources: ExitStack) -> Training:
    preset = restore_preset(record, given)
    preset = preset.with_run(seed=derive_seed(preset.run.seed, RANK_SEED, ranks.rank), init=None)
    resources.enter_context(running_on(preset.run.device))
    resources.enter_context(torch_for_run(preset.run.threads, preset.run.seed))
    training = Training(preset, restore_source(record, given), Sitting(), resources)
    training.learner.share_with(ranks)
    return training


def _play(training: Training, until: float) -> list[tuple[int, Episode]]:
    """No rank may stop sooner, since the others would wait for it."""
    episodes = []
    while training.learner.steps < until:
        episodes += [(training.learner.steps, episode) for episode in training.interaction.step()]
    return episodes


def _order(ranks: Ranks | None, order: str, content: Any = None) -> None:
    if ranks:
        ranks.scatter([(order, content)] * ranks.size)


def _require_shareable(preset: RunPreset) -> None:
    if issubclass(preset.agent_type, VPG):
        raise InputError("vpg learns when its own episodes end, so ranks cannot keep in step; a2c and ppo can")
    if preset.run.dataset is not None:
        raise InputError("torchrun spreads environments over ranks, so it cannot go with a --dataset")
    if isinstance(preset, TeamPreset):
        raise InputError("torchrun trains one policy, so in a game it needs --share-policy")
