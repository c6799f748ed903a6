"""The header that a controller's program includes, and the few functions round the compiled network."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

import numpy as np
from gymnasium.spaces import Box

from all.core import InputError
from all.core.padding import mark_places
from all.core.spaces import all_choices, choices, leaf_spaces, lowest
from all.datasets.schema import entry_offsets
from all.presets.run_preset import RunPreset
from all.serving.c_network import NAME, FlatPolicy
from all.serving.entries import action_names, entry_spaces, observation_names

_HEADER = Template("""\
/* A trained policy. Call policy_reset when an episode starts, and policy_step for each decision. */
#ifndef POLICY_H
#define POLICY_H

#ifdef __cplusplus
extern "C" {
#endif

#define POLICY_OBSERVATION_SIZE $observation_size
#define POLICY_ACTION_SIZE $action_size

/* Each entry of an observation, in the plant's own units, and the values that count as inside the trained range. */
#define POLICY_OBSERVATION_NAMES { \\
$observations}

/* Each entry of an action, in the plant's own units. */
#define POLICY_ACTION_NAMES { \\
$actions}

#define POLICY_DONE 0
#define POLICY_OUT_OF_RANGE 1 /* The action is written, but training saw no such reading. */
#define POLICY_NOT_FINITE 2 /* A reading or a result is NaN or infinite. The action and the state stay as they were. */

typedef $reading policy_reading;

/* All that is remembered between steps. Keep one for each plant. */
typedef struct {
    float memory[$state_size];
} policy_state;

void policy_reset(policy_state *state);

int policy_step(policy_state *state, const policy_reading *observation, float *action);

/* Where the plant got another action than the policy's, pass that, so that limits and averages go on from there. */
void policy_took(policy_state *state, const float *action);

#ifdef __cplusplus
}
#endif

#endif
""")

_SOURCE = Template("""\
#include "$header"

#include <math.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "-ffast-math removes the checks for NaN and infinity"
#endif

$network

static const policy_reading policy_lows[POLICY_OBSERVATION_SIZE] = {$lows};
static const policy_reading policy_highs[POLICY_OBSERVATION_SIZE] = {$highs};
$marks
void policy_reset(policy_state *state) {
    for (int i = 0; i < $state_size; ++i) state->memory[i] = 0;
}

int policy_step(policy_state *state, const policy_reading *observation, float *action) {
    policy_reading readings[1][POLICY_OBSERVATION_SIZE];
    float chosen[1][POLICY_ACTION_SIZE], before[1][$state_size], after[1][$state_size];
    int status = POLICY_DONE;

    for (int i = 0; i < POLICY_OBSERVATION_SIZE; ++i) {
        if (!isfinite(observation[i])) return POLICY_NOT_FINITE;
        readings[0][i] = observation[i];
$skip        if (observation[i] < policy_lows[i] || observation[i] > policy_highs[i]) status = POLICY_OUT_OF_RANGE;
    }
    for (int i = 0; i < $state_size; ++i) after[0][i] = before[0][i] = state->memory[i];

    $call;

    for (int i = 0; i < POLICY_ACTION_SIZE; ++i) if (!isfinite(chosen[0][i])) return POLICY_NOT_FINITE;
    for (int i = 0; i < $state_size; ++i) if (!isfinite(after[0][i])) return POLICY_NOT_FINITE;
    for (int i = 0; i < POLICY_ACTION_SIZE; ++i) action[i] = chosen[0][i];
    for (int i = 0; i < $state_size; ++i) state->memory[i] = after[0][i];
    return status;
}

void policy_took(policy_state *state, const float *action) {
$took}
""")

_MARKS = "static const int policy_marks[POLICY_OBSERVATION_SIZE] = {{{}}};\n"
_SKIP = "        if (policy_marks[i] >= 0 && observation[policy_marks[i]] <= 0) continue; /* padding */\n"


def header_beside(path: Path) -> Path:
    header = path.with_suffix(".h")
    if not header.name.isprintable() or any(each in header.name for each in ('"', "\\", "??")):
        raise InputError(f"cannot export to {path}: C cannot include a file named {header.name!r}")
    return header


def c_files(path: Path, network: str, flat: FlatPolicy, preset: RunPreset) -> dict[Path, bytes]:
    """`preset` has a schema only if the readings are in a table's units."""
    low, high = preset.accepted_range
    if preset.schema and preset.schema.observations:
        low, high = (end + entry_offsets(preset.schema.observations) for end in (low, high))
    notes = [f"{a:.9g} to {b:.9g}" if np.isfinite(a) else "any" for a, b in zip(low, high, strict=True)]
    names, size = observation_names(preset, preset.policy_space), flat.example_inputs(1)[0].numel()
    if size > len(names):
        options = sum(all_choices(preset.action_space))
        names += [f"action_mask[{index}]" for index in range(options)]
        notes += ["1 if this choice is legal, or else 0"] * options
        low, high = np.append(low, [0] * options), np.append(high, [1] * options)
    actions, state_size = action_names(preset), max(flat.state_size, 1)  # C has no empty struct
    reading = "double" if flat.is_double else "float"
    arguments = [f"(const {reading} (*)[POLICY_OBSERVATION_SIZE])readings", "chosen"]
    if flat.takes_state:
        arguments = [arguments[0], f"(const float (*)[{state_size}])before", "chosen", "after"]
    marks = [*mark_places(preset.policy_space), *[-1] * size][:size]
    header = _HEADER.substitute(
        observation_size=size,
        action_size=len(actions),
        observations=_listed(names, notes),
        actions=_action_lines(preset, actions),
        reading=reading,
        state_size=state_size,
    )
    source = _SOURCE.substitute(
        header=header_beside(path).name,
        network=network.strip(),
        lows=_constants(low, flat.is_double),
        highs=_constants(high, flat.is_double),
        state_size=state_size,
        call=f"{NAME}({', '.join(arguments)})",
        marks=_MARKS.format(", ".join(map(str, marks))) if max(marks) >= 0 else "",
        skip=_SKIP if max(marks) >= 0 else "",
        took=_took(preset),
    )
    return {header_beside(path): header.encode(), path: source.encode()}


def _action_lines(preset: RunPreset, names: Sequence[str]) -> str:
    changes, notes = iter(preset.change_limit.changes if preset.change_limit else ()), []
    for leaf in leaf_spaces(preset.action_space):
        for first, count in zip(lowest(leaf).ravel(), choices(leaf), strict=False):
            notes.append(f"a whole number from {first} to {first + count - 1}")
        for low, high in zip(leaf.low.ravel(), leaf.high.ravel(), strict=True) if isinstance(leaf, Box) else ():
            change = next(changes, None)
            notes.append(f"{low:g} to {high:g}" + (f", moving by at most {change:g} a step" if change else ""))
    names = list(names)
    for index, column in enumerate(preset.schema.actions if preset.schema else ()):
        if column.labels:
            names[index] += f" ({', '.join(map(str, column.labels))})"
            notes[index] = "the place of one of these, from 0" if column.is_text else "one of these"
    return _listed(names, notes)


def _took(preset: RunPreset) -> str:
    """Under a limit, a state begins with the last continuous actions, a 1, and the average of earlier ones. With
    running averages, the whole last action follows."""
    if not preset.past:
        return "    (void)state;\n    (void)action;\n"
    spaces = entry_spaces(preset.action_space)
    lines = [f"if (!isfinite(action[{place}])) return;" for place in range(len(spaces))]
    places = [place for place, leaf in enumerate(spaces) if isinstance(leaf, Box) and preset.change_limit]
    for index, place in enumerate(places):
        lines.append(f"state->memory[{index}] = action[{place}];")
        lines.append(f"if (!state->memory[{len(places)}]) state->memory[{len(places) + 1 + index}] = action[{place}];")
    lines += [f"state->memory[{len(places)}] = 1;"] if places else []
    if preset.bodies.averages:
        firsts = [first for leaf in leaf_spaces(preset.action_space) for first in lowest(leaf).ravel()]
        used = 2 * len(places) + 1 if places else 0
        for place, first in enumerate(firsts):
            column = preset.schema.actions[place] if preset.schema and preset.schema.actions else None
            number = f"action[{place}] - ({first})"
            if column and column.labels and not column.is_text:  # its place among the log's own values
                number = " + ".join(
                    f"{k} * (action[{place}] == (float){float(x)!r})" for k, x in enumerate(column.labels)
                )
            lines.append(f"state->memory[{used + place}] = {number};")
    return "".join(f"    {line}\n" for line in lines)


def _listed(names: Sequence[str], notes: Sequence[str]) -> str:
    """Users' names go only into strings, and never into comments."""
    rows = enumerate(zip(names, notes, strict=True))
    return "".join(f"    {_string(name)}, /* {index}: {note} */ \\\n" for index, (name, note) in rows)


def _string(text: str) -> str:
    def escaped(character: str) -> str:
        if character in '"\\?':  # two question marks would begin a trigraph
            return f"\\{character}"
        if character.isprintable():
            return character
        return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogatepass"))

    return f'"{"".join(map(escaped, text))}"'


def _constants(values: np.ndarray, is_double: bool) -> str:
    def constant(value: float) -> str:
        if not np.isfinite(value):
            return "-INFINITY" if value < 0 else "INFINITY"
        return repr(float(value)) if is_double else f"{float(np.float32(value))!r}f"

    return ", ".join(map(constant, values))
