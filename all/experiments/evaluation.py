import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

from all.core.random import forked_random
from all.drivers.evaluator import Evaluator
from all.environments import VectorEnvironment
from all.environments.games.seats import Seats
from all.environments.settings import GameSettings
from all.environments.source import Source
from all.experiments.interaction import Episode, Interaction
from all.experiments.measures import SUCCESS, name_of
from all.experiments.opponents import Opponents
from all.presets.run_preset import RunPreset

MOST_ENVIRONMENTS = 16
_log = logging.getLogger("all")


@dataclass(frozen=True)
class Evaluation:
    """Unclipped scores of whole episodes. `cut_short` of them reached the step limit instead of an end.

    `measures` has each episode's success, costs and `log_info` values. `sampled` says that actions were drawn.
    """

    returns: list[float]
    lengths: list[int]
    cut_short: int = 0
    _: KW_ONLY
    measures: dict[str, list[float]] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)
    sampled: bool = False

    @staticmethod
    def joined(parts: Sequence["Evaluation"]) -> "Evaluation":
        measures: dict[str, list[float]] = {name: [] for part in parts for name in part.measures}
        for part in parts:
            for name, values in measures.items():
                values += part.measures.get(name, [0.0] * part.episodes if name == SUCCESS else [])
        returns, lengths = [x for part in parts for x in part.returns], [x for part in parts for x in part.lengths]
        cut_short = sum(part.cut_short for part in parts)
        return replace(parts[0], returns=returns, lengths=lengths, cut_short=cut_short, measures=measures)

    @staticmethod
    def from_dict(row: Mapping[str, Any]) -> "Evaluation":
        return Evaluation(**{each.name: row[each.name] for each in fields(Evaluation) if each.name in row})

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def reward_per_step(self) -> float:
        return sum(self.returns) / max(sum(self.lengths), 1)

    @property
    def means(self) -> dict[str, float]:
        return {name: statistics.fmean(values) for name, values in self.measures.items()}

    @property
    def success(self) -> float | None:
        """The share of episodes that ended with `info["is_success"]`, where the environment gives that."""
        return self.means.get(SUCCESS)

    @property
    def costs(self) -> dict[str, float]:
        """The mean episode sum of each."""
        return {name: self.means[name] for name in self.limits}

    @property
    def excesses(self) -> dict[str, float]:
        """By how much each cost that is over its limit is so, as a share of that limit."""
        over = {name: cost - self.limits[name] for name, cost in self.costs.items()}
        return {name: excess / (abs(self.limits[name]) or 1) for name, excess in over.items() if excess > 0}

    def as_dict(self) -> dict[str, Any]:
        row = {"episodes": self.episodes, "mean": self.mean, "std": self.std, "reward_per_step": self.reward_per_step}
        row |= {name: getattr(self, name) for name in ("returns", "lengths", "cut_short")}
        others = {name: getattr(self, name) for name in ("measures", "costs", "limits", "sampled")}
        return row | self.means | {name: value for name, value in others.items() if value}

    def __str__(self) -> str:
        std = self.std * (self.std > 1e-6 * abs(self.mean))  # any less is float32's rounding
        text = f"mean return {number(self.mean)} ± {number(std)} over {self.episodes} episodes"
        if self.cut_short == self.episodes:
            text = (
                f"reward per step {self.reward_per_step:.4g}, as no episode ended; "
                f"{text} of {max(self.lengths):,} steps"
            )
        for name, mean in self.means.items():
            text += f"; success {mean:.0%}" if name == SUCCESS else f"; {name} {number(mean)}"
            if name in self.limits:
                text += f", {'OVER' if name in self.excesses else 'within'} its limit of {self.limits[name]:g}"
        return text + "; actions sampled" * self.sampled


def number(value: float) -> str:
    """Rewards come in any units."""
    return f"{value:.3g}" if 0 < abs(value) < 0.1 else f"{value:.2f}"


@dataclass(frozen=True)
class GameEvaluation(Evaluation):
    """An episode is one player's part in one game. `played_by` names that player, for each of `returns`."""

    played_by: list[str] = field(default_factory=list)
    opponents: str = "self"

    @property
    def players(self) -> dict[str, float]:
        """Each player's mean return."""
        pairs = list(zip(self.played_by, self.returns, strict=True))
        return {name: statistics.fmean(x for who, x in pairs if who == name) for name in dict.fromkeys(self.played_by)}

    def as_dict(self) -> dict[str, Any]:
        return {**super().as_dict(), "played_by": self.played_by, "opponents": self.opponents, "players": self.players}

    def __str__(self) -> str:
        text = super().__str__() + (" against random players" if self.opponents == "random" else "")
        if set(self.returns) <= {-1, 0, 1} and not self.cut_short:
            won, drawn, lost = (self.returns.count(result) / self.episodes for result in (1, 0, -1))
            text += f"; {won:.1%} won, {drawn:.1%} drawn, {lost:.1%} lost"
        return f"{text} ({', '.join(f'{name} {mean:.2f}' for name, mean in self.players.items())})"


def evaluation_environment(
    source: Source, preset: RunPreset, episodes: int, opponents: str | None = None
) -> VectorEnvironment:
    """In a game, `opponents` are by default those of the run's own evaluations."""
    settings = replace(preset.environment, n_envs=min(episodes, MOST_ENVIRONMENTS), replay_actions="off")
    if isinstance(settings, GameSettings):
        settings = replace(settings, opponents=opponents or settings.eval_opponents)  # type: ignore[arg-type]
    return preset.require_fit(source.build(settings))


def evaluate(
    agent: Any,
    wrap: Callable[[Any], Any],
    environment: VectorEnvironment,
    episodes: int,
    seed: int,
    max_steps: int,
    after_step: Callable[[], bool | None] = lambda: None,
    is_endless: bool = False,
    preset: RunPreset | None = None,
) -> Evaluation:
    """Play `episodes` with `agent.for_evaluation()`, inside the bodies that `wrap` gives.

    Each environment plays a fixed share of them. Taking the first to finish would favour short episodes. `after_step`
    may give `True` to cut all short now. `preset` says what else to measure.
    """
    n = environment.num_envs
    quotas = [len(range(env, episodes, n)) for env in range(n)]
    played: list[list[Episode]] = [[] for _ in range(n)]
    cut_short = 0
    with forked_random(seed):
        if isinstance(environment, Seats) and environment.has_opponents:
            environment.opponents = Opponents(agent, wrap, environment, in_training=False)
        environment.reset(seed)
        if isinstance(evaluator := agent.for_evaluation(), Evaluator):
            evaluator.rely_on_fixed_weights()
        interaction = Interaction(evaluator, wrap, environment, preset)
        is_over = False
        while not is_over and any(len(own) < quota for own, quota in zip(played, quotas, strict=True)):
            finished = interaction.step()
            is_over = bool(after_step())
            too_long = [is_over or length >= max_steps for length in interaction.lengths]
            stopped = interaction.cut_short(too_long) if any(too_long) else []
            for episode in finished + stopped:
                if len(played[episode.env]) < quotas[episode.env]:
                    played[episode.env].append(episode)
                    cut_short += episode in stopped
    if is_over:
        _log.warning("This evaluation was cut short, since it alone takes longer than --max-time.")
    elif cut_short and not is_endless:
        _log.warning(
            "%d of %d evaluation episodes were cut short at the limit of %d steps (--eval-max-steps).",
            cut_short,
            episodes,
            max_steps,
        )
    counted = [episode for own in played for episode in own]
    results = [episode.score for episode in counted], [episode.length for episode in counted], cut_short
    names = dict.fromkeys(name for episode in counted for name in episode.measures)
    # An environment may mention success only when it comes.
    others: dict[str, Any] = {
        "measures": {
            name: [each.measures.get(name, 0.0) for each in counted if name == SUCCESS or name in each.measures]
            for name in names
        },
        "limits": {name_of(key): limit for key, limit in preset.limits.items()} if preset else {},
        "sampled": getattr(agent, "acts_by_sampling", False),
    }
    if isinstance(environment, Seats):
        played_by = [environment.player_of(episode.env) for episode in counted]
        return GameEvaluation(*results, played_by, environment.settings.opponents, **others)
    return Evaluation(*results, **others)
