import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from all.core import InputError
from all.datasets import Dataset, Schema, read_dataset

LOG = "temp,flow,mode,valve,score\n20,1,idle,0,1\n21,2,heating,100,2\n22,3,cooling,50,3\n"
NAMES = 'observation = ["temp", "flow", "mode"]\naction = "valve"\nreward = "score"\naction_choices = [0, 50, 100]\n'
OTHER = "Score,Mode,Valve,Flow,Temp\n2,heating,100,2,21\n0,IDLE,100,1,20\n"


@pytest.fixture
def schema(read):
    made = read(LOG, NAMES).schema
    stored = Schema.from_json(json.loads(json.dumps(made.to_json())))
    assert stored == made
    return stored


def test_observations_go_in_by_name(schema):
    one = schema.observation({"mode": "Idle", "Flow": 1, "temp": 20.5, "note": "x"})
    assert (one.tolist(), one.dtype) == ([20.5, 1, 0, 0, 1], np.float32)
    many = schema.observation({"temp": [1, 2], "flow": [3, 4], "mode": ["cooling", "heating"]})
    assert many.tolist() == [[1, 3, 1, 0, 0], [2, 4, 0, 1, 0]]
    assert schema.observation(one) is one


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"temp": 1, "mode": "idle"}, "has no 'flow'"),
        ({"temp": 1, "flow": 1, "mode": "off"}, "'off' is not among 'cooling', 'heating', 'idle'"),
        ({"temp": None, "flow": 1, "mode": "idle"}, "column temp: None is not a number"),
        ({"temp": [1, 2], "flow": 1, "mode": "idle"}, "lists of one length"),
    ],
)
def test_bad_observations_are_named(schema, values, message):
    with pytest.raises(InputError, match=message):
        schema.observation(values)


def test_actions_come_out_as_the_log_has_them(schema, read):
    assert (schema.action(np.int64(1)), schema.action(np.array([2, 0])).tolist()) == (50, [100, 0])
    assert schema.named_action(2) == {"valve": 100}
    data = read("observation,action_mode,action_power,reward\n0,heat,0.5,1\n0,cool,2,1\n")
    assert data.action_space == Tuple([Discrete(2), Box(0.5, 2, (1,))])
    assert data.schema.named_action((0, np.array([1.5]))) == {"action_mode": "cool", "action_power": 1.5}


def test_another_log_is_read_by_the_first_ones_names_and_labels(schema, read):
    alone = read(OTHER, 'observation = ["mode", "flow", "temp"]\naction = "valve"\nreward = "score"')
    renamed = read(OTHER.replace("Temp", "T1"), 'observation = ["T1", "flow", "mode"]', schema=schema)
    for data in (
        read(OTHER, schema=schema),
        read(OTHER, NAMES, schema=schema),
        read_dataset(alone, schema=schema),
        renamed,
    ):
        assert data.observations.tolist() == [[21, 2, 0, 1, 0], [20, 1, 0, 0, 1]]
        assert (data.action_space, data.actions[0], data.rewards[1]) == (Discrete(3), 2, 2)
    for old, new, message in [
        ("IDLE", "off", "row 3, column Mode: 'off'"),
        (",100,2", ",70,2", "row 2, column valve: 70"),
    ]:
        with pytest.raises(InputError, match=f"{message}.* is not among"):
            read(OTHER.replace(old, new), schema=schema)


def test_columns_with_other_names_are_not_matched_by_place(read):
    text = "observation_a,observation_b,action,reward\n1,2,0,1\n3,4,1,1\n"
    schema = read(text).schema
    assert read(text.replace("_a,observation_b", "_b,observation_a"), schema=schema).observations[0].tolist() == [2, 1]
    with pytest.raises(InputError, match="but the policy was trained on 'observation_a', 'observation_b'"):
        read(text.replace("_b", "_c"), schema=schema)


def test_arrays_and_nested_spaces(read):
    data = Dataset.from_arrays(np.zeros((3, 2)), [900, 100, 500], np.ones(3))
    assert (data.schema.action(2), data.schema.observation({"a": 1})) == (900, {"a": 1})
    assert read_dataset(Dataset.from_arrays(np.zeros((2, 2)), [500, 500], [1, 1]), schema=data.schema).actions[0] == 1
    spaces = Dict(size=Discrete(3), arm=Box(0, 1, (1,))), Discrete(2)
    schema = read("observation_size,observation_arm,action,reward\n" + "2,0.5,1,1\n" * 2, spaces=spaces).schema
    assert schema.observation({"observation_arm": 0.5, "observation_size": 1}) == {"size": 1, "arm": [0.5]}
    with pytest.raises(InputError, match="damaged"):
        Schema.from_json({"observations": 3})
