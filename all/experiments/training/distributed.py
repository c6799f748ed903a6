"""Distributed training under torchrun. Rank 0 runs the usual loop and writes every file; the others follow it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from all.agents import VPG
from all.core import InputError, Interrupted
from all.core.aliases import keeping_aliases
from all.core.random import derive_seed, random_state, set_random_state
from all.core.ranks import Ranks, torchrun_ranks
from all.experiments.interaction import Episode
from all.experiments.stopping import StopSignals
from all.experiments.training.assembly import Parts, assemble
from all.experiments.training.options import RunOptions
from all.experiments.training.trainer import Trainer
from all.presets.run_preset import RunPreset
from all.presets.team import TeamPreset
from all.storage.checkpoint import without_known_blocks
from all.storage.folder import RunFolder
from all.storage.record import restore_preset, restore_source

RANK_SEED = 2


class Leader(Trainer):
    """Rank 0's trainer, which stands for all ranks."""

    def __init__(self, preset: RunPreset, *others: Any) -> None:
        _require_shareable(preset)
        super().__init__(preset, *others)
        ranks = torchrun_ranks()
        assert ranks
        self._ranks = ranks
        self.learner.share_with(ranks)

    @property
    def steps(self) -> int:
        return self.learner.steps

    @property
    def n_envs(self) -> int:
        return super().n_envs * self._ranks.size

    def can_save_after_fault(self) -> bool:
        """The other ranks are in the middle of a step, so the last checkpoint stays."""
        return False

    def join(self, record: dict[str, Any], is_new: bool) -> None:
        _order(self._ranks, "prepare", record)
        super().join(record, is_new)
        if is_new:
            weights = self.learner.networks().state_dict()
            _order(self._ranks, "begin", (weights, self.learner.reward_scaler.state_dict()))

    def advance(self, until: float) -> list[tuple[int, Episode]]:
        _order(self._ranks, "play", until)
        reports, n_envs = self._ranks.gather((_play(self, until), None)), self.preset.environment.n_envs
        finished = [
            (step, episode._replace(env=rank * n_envs + episode.env))
            for rank, (episodes, _) in enumerate(reports)
            for step, episode in episodes
        ]
        for _, number in reports:
            self.followers_signal = self.followers_signal or number
        return sorted(finished, key=lambda pair: (pair[0], pair[1].env))

    def state_dict(self) -> dict[str, Any]:
        _order(self._ranks, "save")
        return {**super().state_dict(), "ranks": dict(enumerate(self._ranks.gather(None)))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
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
        while True:
            order, content = ranks.scatter()
            if order == "end":
                return RunFolder(content)
            if order == "interrupted":
                raise Interrupted(content, "rank 0 has saved the run")
            if order == "prepare":
                parts = _assemble_follower(ranks, content, given, resources)
                trainer, parts.stop.signals.received = parts.trainer, signals.received
                signals = parts.stop.signals
            elif order == "begin":
                trainer.begin()
                trainer.learner.adopt(content[0])
                trainer.learner.reward_scaler.load_state_dict(content[1])
            elif order == "load":
                with keeping_aliases(trainer.root):
                    trainer.root.load_state_dict(content)
                set_random_state(content["random"])
            elif order == "play":
                ranks.gather((_play(trainer, content), signals.received))
            else:
                state, sent = without_known_blocks({**trainer.root.state_dict(), "random": random_state()}, sent)
                ranks.gather(state)


def _assemble_follower(ranks: Ranks, record: dict[str, Any], given: dict[str, Any], resources: ExitStack) -> Parts:
    preset = restore_preset(record, given)
    preset = preset.with_run(seed=derive_seed(preset.run.seed, RANK_SEED, ranks.rank), init=None)
    parts = assemble(preset, restore_source(record, given), RunOptions(), resources)
    parts.trainer.learner.share_with(ranks)
    return parts


def _play(trainer: Trainer, until: float) -> list[tuple[int, Episode]]:
    """No rank may stop sooner, since the others would wait for it."""
    assert trainer.interaction
    episodes = []
    while trainer.learner.steps < until:
        episodes += [(trainer.learner.steps, episode) for episode in trainer.interaction.step()]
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
