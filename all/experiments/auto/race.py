"""Who trains for how long. It reads results and counts steps, and never looks at a clock.

Each kind of agent has a lane, and makes longer and longer runs in it: an off-policy one, which needs few steps; `ppo`,
whose steps are cheap; and evolution, which needs the most, but sees past what misleads a gradient. So on a slow
simulator the time ends with the first ahead. Evolution also polishes what the lanes have found, in branches of theirs.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from string import ascii_lowercase
from typing import NamedTuple

from all.experiments.auto.candidates import Candidates, Idea
from all.experiments.auto.lanes import Heats, Lane, Scored, ranked, with_branches
from all.experiments.auto.legs import Candidate, Leg, Result
from all.experiments.auto.opening import Entrants
from all.experiments.auto.probe import PROBED_STEPS, Findings
from all.extensions import Teacher
from all.extensions.evolution import LONGEST_GENERATION, POPULATION

USUAL_SECONDS = 600
SECONDS_THAT_REPAY_COMPILING = 60
OFF_POLICY_RUNS = (16_000, 64_000, 256_000)
FIRST_ON_POLICY_RUN, GROWTH, FIELDS = 100_000, 3, (6, 4, 3, 2)  # the last is the size of all further heats
SHORTEST_ON_POLICY_RUN = 25_000  # that tells ideas apart
FEWEST_GENERATIONS, SHORTEST_POLISHING = 60, 500_000  # in a run of evolution; steps
SCORING, PLAYOFF, VERDICT, PROBE, POLISHING = 0.05, 0.03, 0.05, 0.06, 0.25  # shares of the steps
FEWEST_EPISODES = 5  # that can tell two policies apart
LEAST_GAIN = 0.003  # of the way from the worst policy to the best


class Budget(NamedTuple):
    steps: int | None
    seconds: float

    @staticmethod
    def of(field: Entrants) -> "Budget":
        run = field.preset.run
        has_steps = field.request.settings.get("steps") is not None or field.preset.sources.get("steps") == "protocol"
        return Budget(run.steps if has_steps else None, run.time or (math.inf if has_steps else USUAL_SECONDS))

    @property
    def probe(self) -> int:
        return min(round(PROBE * self.steps), 2 * PROBED_STEPS) if self.steps else PROBED_STEPS

    def __str__(self) -> str:
        minutes = f"{self.seconds / 60:g} minutes" if self.seconds >= 120 else f"{self.seconds:g} seconds"
        limits = [f"{self.steps:,} steps"] if self.steps else []
        return "up to " + " and ".join(limits + ([minutes] if self.seconds < math.inf else []))


class Race:
    def __init__(self, field: Entrants, findings: Findings, budget: Budget) -> None:
        self._field, self._findings, self._budget = field, findings, budget
        self._candidates, self._best_by = Candidates(field, findings), field.preset.run.best_by
        self._has_teacher = field.preset.parts[Teacher.Config].teacher is not None
        self.lanes = [Lane(procedure, self._best_by) for procedure in self._procedures()]

    def leader(self, lanes: Iterable[Lane], results: Mapping[str, Result]) -> Scored | None:
        """Of the champions, and the legs that have finished in heats that have not."""
        entries: list[Scored | None] = []
        for lane in lanes:
            entries += [*(Scored(leg, results[leg.key]) for leg in lane.heat if leg.key in results), lane.champion]
        return next(iter(ranked(entries, self._best_by)), None)

    def playoff(self, results: Mapping[str, Result], spent: int, stopped: Callable[[Leg], Leg | None]) -> Lane:
        """Between the lanes' leaders, which have played different numbers of episodes, and the runs that had come
        further than those when the time was up. `stopped` gives such a leg as far as it came."""
        leaders: dict[tuple[str, int], Scored] = {}
        legs: list[Leg] = []
        for lane in with_branches(self.lanes):
            leader = self.leader([lane], results)
            leaders |= {(leader.leg.trial, leader.leg.steps): leader} if leader else {}  # a branch may have its lane's
            unfinished = (stopped(leg) for leg in lane.heat if leg.key not in results)
            legs += [leg for leg in unfinished if leg and leg.steps > (leader.leg.steps if leader else 0)]

        def heats(lane: Lane) -> Heats:
            if len(leaders) == 1 and not legs:
                [lane.champion] = leaders.values()
            elif entries := [each.leg for each in leaders.values()] + legs:
                allowance = round(PLAYOFF * spent / len(entries))
                yield from lane.run([leg._replace(allowance=allowance) for leg in entries])

        return Lane(heats, self._best_by)

    def carry_on(self, winner: Scored, steps: int, legs: Iterable[Leg]) -> Lane:
        """With `steps` more: the winner's settings from the start if that makes a longer run, or else its trial, from
        the furthest of the `legs` so far."""
        leg, length = winner.leg, max(round(steps * (1 - 2 * SCORING - self.verdict_share)), 1)
        anew = Leg(f"{leg.trial}-{length}", leg.candidate.varied(schedule_steps=length), length, round(SCORING * steps))
        reached = max(each.steps for each in legs if each.trial == leg.trial)
        further = anew._replace(trial=leg.trial, candidate=leg.candidate, steps=reached + length)

        def heats(lane: Lane) -> Heats:
            if steps > 0:  # a race against the clock may have passed the total already
                yield from lane.run([anew if length > leg.steps else further])

        return Lane(heats, self._best_by, winner)

    @property
    def verdict_share(self) -> float:
        if self._budget.steps is None:
            return PLAYOFF  # on one core, both must fit in what is left of the time
        share = 2 * VERDICT if self._has_teacher else VERDICT
        return 2 * share if self._findings.seeding in ("ignored", "own") else share  # fresh episodes lie further on

    def _procedures(self) -> Iterator[Callable[[Lane], Heats]]:
        on_policy, off_policy, steps = self._field.on_policy, self._field.off_policy, self._budget.steps
        # A network for each row makes updates slow, and each step teaches `ppo` many times. It also keeps closer to a
        # teacher, which matters where there is room for only one run.
        if on_policy and (self._findings.is_table or (self._has_teacher and steps and steps < OFF_POLICY_RUNS[-1])):
            off_policy = None
        length = self._findings.length if self._field.evolves and self._findings.steps else None
        evolution = _generations(length) if length else 0
        if steps is None:
            if off_policy:
                yield self._off_policy_runs
            if on_policy:
                yield partial(self._on_policy_heats, None)
            if evolution:
                yield partial(self._evolution_heat, evolution)
            return
        steps = max(round(steps * (1 - self.verdict_share)) - self._findings.steps, 1)
        if off_policy and (steps < OFF_POLICY_RUNS[-1] or not on_policy):
            yield partial(self._one_run, off_policy, steps)
            return
        others = 0
        if off_policy:
            others += OFF_POLICY_RUNS[1]
            yield partial(self._one_run, off_policy, OFF_POLICY_RUNS[1])
        if 0 < (cost := round(3 * evolution * (1 + SCORING))) < (steps - others) / 3:
            others += cost
            yield partial(self._evolution_heat, evolution)
        steps = round(steps * (1 - PLAYOFF)) - others if others else steps
        polishing = (
            round(POLISHING * steps) if evolution and POLISHING * steps > max(evolution, SHORTEST_POLISHING) else 0
        )
        yield partial(self._trained_then_polished, steps - polishing, polishing)

    def _trained_then_polished(self, training: int, polishing: int, lane: Lane) -> Heats:
        yield from self._on_policy_heats(training, lane)
        if polishing and lane.champion:
            yield from lane.run([self._polishing_leg(lane.champion.leg, 1, round(polishing / (1 + 2 * SCORING)))])

    def _one_run(self, agent: str, budget: int, lane: Lane) -> Heats:
        """If there are steps enough to choose by, it is also scored on its way: with a teacher soon after cloning, and
        under a limit several times, since its cost then swings about that."""
        allowance, found = round(SCORING / 2 * budget), self._findings
        shares = [1 / 3] if self._has_teacher else []
        if self._field.preset.limits:
            shares += [0.6, 0.75, 0.9]
        shares = shares or [2 / 3]
        if allowance < FEWEST_EPISODES * (found.length or allowance) or found.seeding == "own":
            shares = []
        planned = max(budget - round(allowance * (1 + 1.2 * len(shares))), 1)
        allowance = allowance if shares else min(allowance, found.length or allowance)  # the verdict gets the rest
        for steps in (round(share * planned) for share in (*shares, 1)):
            if not (yield from lane.run([self._leg(self._candidates.first(agent), "1", planned, steps, allowance)])):
                return

    def _off_policy_runs(self, lane: Lane) -> Heats:
        """Each run is scored a few times on its way, so that there is always a best policy so far."""
        assert self._field.off_policy
        idea = self._candidates.first(self._field.off_policy)
        for number, planned in enumerate(OFF_POLICY_RUNS, 1):
            before = lane.champion
            for steps in (planned // 8, planned // 4, planned // 2, planned)[2 * (number > 1) :]:
                leg = self._leg(idea, str(number), planned, steps, round(2 * SCORING * steps))
                if not (scored := (yield from lane.run([leg]))):
                    return
            if number > 1:
                self._branch(lane, scored[0])
            # Where rewards are rare, short runs may all find none.
            if not (self._findings.is_sparse or self._has_gained(lane, before, 10 * LEAST_GAIN)):
                return

    def _on_policy_heats(self, budget: int | None, lane: Lane) -> Heats:
        """Each heat has the ideas that have not clearly lost, and others near the best."""
        ideas = [self._candidates.first(agent) for agent in self._field.on_policy]
        tried: dict[Idea, int] = {}  # the latest heat of each
        champions = []
        effort = self._candidates.effort(ideas[0])
        steps = round(min(FIRST_ON_POLICY_RUN / effort, (budget or math.inf) / 16))
        is_alone = len(ideas) == 1 and not any(self._candidates.near(ideas[0]))
        if budget and (is_alone or steps < SHORTEST_ON_POLICY_RUN / effort):
            yield from self._one_run(ideas[-1].agent, budget, lane)
            return
        for number in itertools.count(1):
            size = FIELDS[min(number, len(FIELDS)) - 1]
            left = math.inf if budget is None else (budget - lane.spent) / (1 + 2 * SCORING)
            if left < (size + 2 * GROWTH) * steps:
                ideas, size, steps = ideas[:1], 1, max(int(left), 1)
            # What lost in a short run may win in a long one, so an idea has its turn again.
            new = sorted(self._candidates.near(ideas[0]), key=lambda idea: tried.get(idea, 0) >= max(number - 1, 1))
            ideas = list(dict.fromkeys(ideas[: (size + 1) // 2] + new + ideas))[:size]
            tried |= dict.fromkeys(ideas, number)
            heat = self._heat(ideas, number, steps, compile="on")  # the runs share their graphs, so it pays sooner
            survivors = yield from lane.run(heat)
            champions.append(lane.champion)
            if size == 1 or not survivors:
                return
            if number > 1:
                self._branch(lane, survivors[0])
            if budget is None and number > 2 and not self._has_gained(lane, champions[-3], LEAST_GAIN):
                return
            ideas, steps = [ideas[heat.index(each.leg)] for each in survivors], steps * GROWTH

    def _evolution_heat(self, steps: int, lane: Lane) -> Heats:
        legs = self._heat(self._candidates.to_evolve(), 1, steps)
        if legs and (survivors := (yield from lane.run(legs))):
            self._branch(lane, survivors[0])

    def _branch(self, lane: Lane, start: Scored) -> None:
        """With no steps to count, a finished run is polished beside the lane that goes on."""
        if self._budget.steps is None and self._field.evolves:
            lane.branches.append(Lane(self._polishing, self._best_by, start))

    def _polishing(self, lane: Lane) -> Heats:
        """Longer and longer runs of evolution, each from the best so far, until two in a row gain nothing."""
        assert lane.champion
        length = statistics.fmean(lane.champion.result.evaluation.lengths)
        steps = max(SHORTEST_POLISHING, _generations(length))
        champions = [lane.champion]
        for number in itertools.count(1):
            yield from lane.run([self._polishing_leg(lane.champion.leg, number, steps)])
            champions.append(lane.champion)
            if number > 1 and not self._has_gained(lane, champions[-3], LEAST_GAIN):
                return
            steps *= GROWTH

    def _polishing_leg(self, start: Leg, number: int, steps: int) -> Leg:
        candidate = self._timed(self._candidates.polishing(start, steps))
        return Leg(f"{start.trial.partition('+')[0]}+{number}", candidate, steps, round(SCORING * steps))

    def _heat(self, ideas: list[Idea], number: int, steps: int, **settings: str) -> list[Leg]:
        named = zip(ideas, ascii_lowercase, strict=False)
        return [
            self._leg(idea, f"{number}{letter}", steps, steps, round(SCORING * steps), **settings)
            for idea, letter in named
        ]

    def _leg(self, idea: Idea, name: str, planned: int, steps: int, allowance: int, **settings: str) -> Leg:
        candidate = self._timed(self._candidates.of(idea, planned).varied(**settings))
        return Leg(f"{candidate.kind}-{name}", candidate, steps, allowance)

    def _timed(self, candidate: Candidate) -> Candidate:
        is_brief = self._budget.steps is None and self._budget.seconds < SECONDS_THAT_REPAY_COMPILING
        return candidate.varied(compile="off") if is_brief else candidate

    def _has_gained(self, lane: Lane, before: Scored | None, least: float) -> bool:
        if not (before and lane.champion):
            return True
        now, then = lane.champion.result.evaluation, before.result.evaluation
        if now.excesses or then.excesses:
            return sum(now.excesses.values()) < sum(then.excesses.values())
        worst = min(each.result.evaluation.mean for each in lane.scored if each.result.row)
        worst = min(worst, now.mean if self._findings.random is None else self._findings.random)
        gain = statistics.fmean(a - b for a, b in zip(now.returns, then.over_the_time_of(now).returns, strict=False))
        return gain > least * (now.mean - worst)


def _generations(episode_length: float) -> int:
    """Steps enough for a run of evolution."""
    return round(FEWEST_GENERATIONS * POPULATION * min(episode_length, LONGEST_GENERATION))
