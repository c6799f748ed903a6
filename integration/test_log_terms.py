"""A policy that learned from a table is asked, and answers, in that table's names, labels and units."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from all import load, train
from all.core import InputError

EPOCH = 1_700_000_000
ASKED = {"observation_at": [EPOCH + 3.0, EPOCH + 56.0, EPOCH + 3.0], "observation_mode": ["idle", "idle", "heating"]}


def cloned(folder, actions, **settings):
    """The log takes its first action early, its second late, and its third when heating."""
    steps = np.arange(120)
    is_heating, at = steps % 2 == 1, steps // 2
    chosen = np.where(is_heating, 2, at >= 30)
    log = pd.DataFrame({"observation_at": EPOCH + at, "observation_mode": np.where(is_heating, "heating", "idle")})
    log = log.assign(reward=0, **{name: np.array(labels)[chosen] for name, labels in actions.items()})
    return train(
        "bc", dataset=log, out=folder, **{"hidden": [16], "lr": 0.03, "updates": 150, "quiet": True} | settings
    )


def test_set_points_come_back_from_predict_and_from_exports(tmp_path):
    run, expected = cloned(tmp_path / "run", {"action": [0, 50, 100]}), [0, 50, 100]
    policy, array = load(run.path), np.array([[EPOCH + 3, 0, 1], [EPOCH + 56, 0, 1], [EPOCH + 3, 1, 0]], float)
    assert policy.predict({"mode": "idle", "at": EPOCH + 56})[0] == 50
    assert [policy.predict(each)[0].tolist() for each in (ASKED, pd.DataFrame(ASKED), array)] == [expected] * 3

    program = torch.export.load(run.export(tmp_path / "plain.pt2"), extra_files=(extra := {"columns": ""}))
    assert program.module()(torch.tensor(array)).tolist() == expected
    assert json.loads(extra["columns"])["observation"][1] == {"name": "observation_mode", "labels": ["heating", "idle"]}

    session = onnxruntime.InferenceSession(run.export(tmp_path / "named.onnx", by_name=True))
    feed = {name: np.array(values) for name, values in ASKED.items()}
    assert session.run(["action"], feed)[0].tolist() == expected
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, feed | {"observation_mode": np.array(["idle", "off", "idle"])})


def test_words_and_amounts_come_back_by_column(command, tmp_path):
    cloned("run", {"action_fan": ["off", "low", "high"], "action_kw": [0.5, 2.5, 4.5]}, core="gru", updates=2)
    (fans, powers), _ = load("run").predict(ASKED)
    assert command("export run --by-name --out named.onnx")[0] == 0
    session = onnxruntime.InferenceSession("named.onnx")
    feed = {name: np.array(values) for name, values in ASKED.items()}
    feed["state"] = np.zeros((3, session.get_inputs()[-1].shape[1]), "float32")
    exported = session.run(["action_fan", "action_kw"], feed)
    assert exported[0].tolist() == fans.tolist() and set(fans) <= {"off", "low", "high"}
    assert exported[1] == pytest.approx(powers, abs=1e-5)


def test_by_name_needs_names(tmp_path):
    run = train("dqn", "CartPole-v1", steps=1, eval_episodes=0, out=tmp_path / "run", quiet=True)
    with pytest.raises(InputError, match="--by-name needs a run that learned from a table"):
        run.export(tmp_path / "a.pt2", by_name=True)
