"""The keys of `info` that a run was asked to limit, log, choose by or learn from, and whether they come."""

import difflib
from collections.abc import Collection

from all.core import InputError, Stateful
from all.core.saving import find
from all.drivers.learner import Learner
from all.experiments.interaction import Episode, Interaction
from all.experiments.measures import SUCCESS, measure_named, name_of, numeric_keys
from all.presets.run_preset import RunPreset

PATIENCE = 5_000  # steps, or a third of a shorter run


class MissingKey(InputError):
    """The agent is sound, so the run is saved."""


class InfoKeys(Stateful):
    """A key may rightly be rare, or come only as an episode ends. So a run waits for it, and stops for it only once:
    resuming says that it is rare."""

    saved = ("_given", "_lacking", "_others", "_waited", "_has_ended", "_has_stopped")
    unsaved = ("_interaction", "_learners")

    def __init__(self, preset: RunPreset, interaction: Interaction) -> None:
        run, self._interaction = preset.run, interaction
        self._learners = find(interaction.agent, Learner)  # type: ignore[type-abstract]
        self._flags = dict.fromkeys(self._unread(), "info_keys")
        self._flags |= dict.fromkeys(run.log_info, "--log-info") | dict.fromkeys(preset.limits, "--cost")
        if run.best_by and measure_named(run.best_by) != "mean":
            key = run.best_by.removeprefix("-").removesuffix("/final")
            self._flags[key] = "--cost" if key in preset.limits else "--best-by"
        self._costs, self._steps = list(preset.limits), run.steps
        self._awaits_evaluation = run.eval_episodes != 0 and bool(run.eval_env or run.eval_env_kwargs)
        self._given: list[str] = []
        self._lacking: list[str] = []  # in some steps
        self._others: list[str] = []  # that came meanwhile
        self._waited, self._has_ended, self._has_stopped = 0, False, False

    def __len__(self) -> int:
        return len(self._flags)

    @property
    def missing(self) -> list[str]:
        return [key for key in self._flags if key not in self._given]

    @property
    def rare_costs(self) -> list[str]:
        """Those that have come, but not with every step. Their absence from an evaluation means 0."""
        return [key for key in self._costs if key in self._given and key in self._lacking]

    def observe(self, steps: int, episodes: Collection[Episode]) -> None:
        """After so many `steps`, which finished these `episodes`."""
        if measures := self._interaction.measures:
            self._given += sorted(measures.given.difference(self._given))
            self._lacking += sorted(measures.lacking.difference(self._lacking))
        if missing := self.missing:
            self._given += [key for key in missing if self._flags[key] == "info_keys" and key not in self._unread()]
            if any(SUCCESS in each.measures for each in episodes):
                self._given += [key for key in missing if measure_named(key) == SUCCESS and key not in self._costs]
            self._others += sorted(numeric_keys(self._interaction.environment.state, self._others) - set(self._others))
            self._waited += steps
            self._has_ended |= bool(episodes)

    def observe_evaluation(self, names: Collection[str]) -> None:
        """Another environment may have measures that training's lacks. Only a cost must come in training."""
        self._awaits_evaluation = False
        asked = [key for key in self.missing if key not in self._costs]
        self._given += [key for key in asked if name_of(key) in names or measure_named(key) in names]

    def require_given(self) -> None:
        if self._has_stopped or not (self._has_ended or self._waited >= self._steps / 2):
            return
        for key in self.missing:
            is_late = self._waited >= min(PATIENCE, self._steps / 3) or self._likely_meant(key)
            if is_late and (key in self._costs or not self._awaits_evaluation):
                self._has_stopped = True
                raise MissingKey(f"{self.complaint(key)}. If it is only rare, a resumed run will not stop for it")

    def complaint(self, key: str) -> str:
        others = ", ".join(sorted(self._others)[:30])
        text = f"{self._flags[key]} {key}: the environment's info has given no number under {key!r}"
        text += f", only under {others}" if others else ", or under any other key"
        if meant := self._likely_meant(key):
            text += f" (did you mean {meant!r}?)"
        return text

    def _unread(self) -> list[str]:
        return sorted({key for learner in self._learners for key in learner.unseen_info_keys})

    def _likely_meant(self, key: str) -> str | None:
        unasked = {other.casefold(): other for other in self._others if other not in self._flags}
        near = difflib.get_close_matches(key.casefold(), unasked, 1, 0.75)
        return unasked[near[0]] if near else None
