"""Data sets keep every number through files and Minari, and refuse bad rows by their number."""

import json
from pathlib import Path

import gymnasium
import h5py
import hypothesis
import jax
import minari
import numpy as np
import pytest
from hypothesis import strategies
from probes import assert_identical

import openclaw_jax as oc
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy

SPEC = oc.Spec(oc.Box(-9.0, 9.0, (2,)), oc.Box(-1.0, 1.0, (1,)))
SAMPLES = Path(__file__).parents[1] / "samples"


def columns(**changes):
    """Three episodes: one terminates, one is truncated, and the last breaks off."""
    time = np.array([0, 1, 2, 0, 1, 0, 1.0])
    obs = np.stack([time, [0, 0, 0, 1, 1, 2, 2]], axis=1)
    rows = {"obs": obs, "action": time[:, None] / 2, "reward": np.arange(7.0)}
    rows |= {"next_obs": obs + np.array([1, 0]), "terminated": np.arange(7) == 2}
    return rows | {"truncated": np.arange(7) == 4} | changes


def edited(name, row, value):
    column = columns()[name].astype(float)
    column[row] = value
    return {name: column}


def test_episodes_and_their_returns():
    data = oc.Dataset.from_arrays(SPEC, **columns())
    assert (len(data), data.returns.tolist()) == (7, [3, 7])
    assert oc.Dataset.concatenate([data, data]).returns.tolist() == [3, 7, 7]  # one follows a break
    assert (data[3:].returns.tolist(), len(data[data.transitions.reward > 4])) == ([7], 2)
    assert not oc.Dataset.from_arrays(SPEC, **columns(truncated=False)).transitions.truncated.any()
    both = oc.Dataset.from_arrays(SPEC, **columns(truncated=[0, 0, 1, 0, 1, 0, 0]))
    assert_identical(both.transitions, data.transitions)
    assert np.shares_memory(
        oc.Dataset(SPEC, vars(data.transitions)).transitions.obs, data.transitions.obs
    )


def test_rows_out_of_order_give_no_returns(minari_home):
    mixed = oc.Dataset.from_arrays(SPEC, **columns())[np.array([0, 3, 5, 1, 4, 6, 2])]
    assert "not in the order" in repr(mixed)
    for use in (lambda: mixed.returns, lambda: mixed.to_minari("mixed-v0")):
        with pytest.raises(oc.InputError, match="swapaxes"):
            use()


def test_rounding_does_not_break_a_rollouts_episodes():
    env = oc.make_env("Pendulum-v1", max_steps=20)
    played = oc.rollout(RandomPolicy(spec_of(env)), env, jax.random.key(0), 3, greedy=False)
    data = oc.Dataset.from_rollout(played.replace(next_obs=played.next_obs + 1e-7), env)
    np.testing.assert_allclose(data.returns, played.reward.sum(0), rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (edited("obs", 5, np.nan), r"In row 5, obs is \[NaN, NaN\], and it must be finite"),
        (edited("next_obs", 1, 1e39), "In row 1, next_obs"),
        (edited("reward", 6, -np.inf), "In row 6, reward is -inf"),
        (edited("action", 3, 1.01), r"In row 3, action is \[1.01\], which is outside Box"),
        (edited("terminated", 4, 0.5), "In row 4, terminated is 0.5, and it must be true or false"),
        ({"obs": np.zeros((7, 3))}, r"obs has the shape \(7, 3\), where \(7, 2\) is needed"),
        ({"action": np.zeros((6, 1))}, "Row 6 is incomplete"),
        ({"obs": [[0, 0]] * 4 + [[0]] * 3}, r"In row 4, obs has the shape \(1,\)"),
        ({"reward": []}, "reward has the shape"),
        ({"action": ["left"] * 7}, "action must hold numbers"),
        ({"action_mask": np.ones((7, 2), bool)}, "no Discrete|needs a Discrete"),
    ],
)
def test_a_bad_row_is_named(changes, message):
    with pytest.raises(oc.InputError, match=message):
        oc.Dataset.from_arrays(SPEC, **columns(**changes))


def test_choices_must_be_whole_inside_and_legal():
    spec = oc.Spec(SPEC.observation_space, oc.Discrete(2, start=1))
    for wrong in (0, 3, 1.5):
        with pytest.raises(oc.InputError, match=r"In row 2, action .* outside Discrete"):
            oc.Dataset.from_arrays(spec, **columns(action=[1, 2, wrong, 1, 1, 1, 1]))
    masks = dict.fromkeys(("action_mask", "next_action_mask"), np.tile([True, False], (7, 1)))
    with pytest.raises(oc.InputError, match=r"In row 1, the action is 2, which its action_mask"):
        oc.Dataset.from_arrays(spec, **columns(action=[1, 2, 1, 1, 1, 1, 1], **masks))


def nested(seed=0):
    """Pictures and choices, with masks, in two episodes."""
    draw = np.random.default_rng(seed)
    seen = {"picture": oc.Box(0, 255, (32, 32, 3), np.uint8), "place": oc.Discrete(4)}
    obs = {"picture": draw.integers(0, 256, (7, 32, 32, 3)), "place": draw.integers(0, 4, 7)}
    now, masks = np.array([0, 1, 2, 4, 5]), np.c_[np.ones(7, bool), draw.random((7, 2)) < 0.5]
    return oc.Dataset.from_arrays(
        oc.Spec(seen, oc.Discrete(3)),
        obs={name: x[now] for name, x in obs.items()},
        next_obs={name: x[now + 1] for name, x in obs.items()},
        action=np.zeros(5),
        reward=draw.normal(size=5),
        terminated=now == 2,
        truncated=now == 5,
        action_mask=masks[now],
        next_action_mask=masks[now + 1],
    )


def test_a_file_keeps_all_and_replaces_nothing_unasked(tmp_path):
    nested().save(path := tmp_path / "a.safetensors")
    nested().save(path)
    with pytest.raises(oc.InputError, match="overwrite=True"):
        nested(1).save(path)
    assert_identical(oc.Dataset.load(path).transitions, nested().transitions)
    assert oc.Dataset.load(path).spec == nested().spec
    with pytest.raises(oc.InputError, match="The data has"):
        oc.Dataset.load(path, SPEC)
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(oc.InputError, match="damaged"):
        oc.Dataset.load(path)
    (mine := tmp_path / "mine.safetensors").write_text("mine")
    with pytest.raises(oc.InputError, match="not replaced"):
        nested().save(mine, overwrite=True)
    with pytest.raises(oc.InputError, match="holds no data set"):
        oc.Dataset.load(SAMPLES / "policy-v1.safetensors")


def test_numpy_and_d4rl_files(tmp_path):
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    np.savez_compressed(tmp_path / "ours.npz", **columns())
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        file.update(zip(names, columns().values(), strict=True))
    for name in ("ours.npz", "d4rl.hdf5"):
        loaded = oc.Dataset.load(tmp_path / name, SPEC)
        assert_identical(loaded.transitions, oc.Dataset.from_arrays(SPEC, **columns()).transitions)
    np.savez(tmp_path / "done.npz", **dict(zip(names[:5], columns().values(), strict=False)))
    np.savez(tmp_path / "pickled.npz", **columns(obs=np.array([{}] * 7)))
    (tmp_path / "empty.npz").touch()
    for name, message in {
        "done": "no array called truncated",
        "pickled": "plain arrays",
        "empty": "Cannot read",
        "absent": "No such file",
    }.items():
        with pytest.raises(oc.InputError, match=message):
            oc.Dataset.load(tmp_path / f"{name}.npz", SPEC)


def test_a_file_without_next_observations_takes_them_from_the_next_row(tmp_path):
    np.savez(tmp_path / "old.npz", **{k: x for k, x in columns().items() if k != "next_obs"})
    with pytest.warns(UserWarning, match="rows of 2 episodes"):
        rows = oc.Dataset.load(tmp_path / "old.npz", SPEC).transitions
    assert (rows.reward.tolist(), rows.truncated.tolist()) == ([0, 1, 2, 3, 5], [0, 0, 0, 1, 1])
    np.testing.assert_array_equal((rows.next_obs - rows.obs)[~rows.terminated], [[1, 0]] * 4)


@pytest.fixture
def minari_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def test_minaris_own_client_reads_what_we_write(minari_home):
    oc.Dataset.from_arrays(SPEC, **columns()).to_minari("mine/three-v0", author="the tests")
    episodes = list(minari.load_dataset("mine/three-v0"))
    assert [x.observations[:, 0].tolist() for x in episodes] == [[0, 1, 2, 3], [0, 1, 2], [0, 1, 2]]
    assert [x.rewards.tolist() for x in episodes] == [[0, 1, 2], [3, 4], [5, 6]]
    assert [(x.terminations.tolist(), x.truncations.tolist()) for x in episodes[:2]] == [
        ([False, False, True], [False] * 3),
        ([False, False], [False, True]),
    ]
    assert_identical(
        oc.Dataset.from_minari(nested().to_minari("nested-v0")).transitions, nested().transitions
    )
    with pytest.raises(oc.InputError, match="already has"):
        nested(1).to_minari("nested-v0")
    for name, options, message in [
        ("other", {}, "no id"),
        ("other-v0", {"env": oc.make_env("Pendulum-v1")}, "one of Gymnasium's"),
        ("other-v0", {"author": 3}, "cannot create"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            nested().to_minari(name, **options)
    assert nested().to_minari("other-v0").total_steps == len(nested())
    with pytest.raises(oc.InputError, match="minari download"):
        oc.Dataset.from_minari("mine/other-v0")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_we_read_what_minaris_own_collector_wrote(minari_home):
    env, rows = minari.DataCollector(gymnasium.make("CartPole-v1", max_episode_steps=12)), []
    for seed in range(6):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            action = len(rows) % 2 if seed % 2 else 1
            later, reward, *ends, _ = env.step(action)
            rows.append((obs, action, reward, later, *ends))
            obs, done = later, any(ends)
    env.create_dataset("cartpole/played-v0")
    found = oc.Dataset.from_minari("cartpole/played-v0").transitions
    assert found.terminated.sum() == found.truncated.sum() == 3
    for name, expected in zip(columns(), zip(*rows, strict=True), strict=True):
        np.testing.assert_array_equal(getattr(found, name), expected, name)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_action_against_a_masks_advice_is_read(minari_home):
    name = next(x for x in gymnasium.registry if x.startswith("Taxi"))
    env = minari.DataCollector(gymnasium.make(name, max_episode_steps=6), record_infos=True)
    advice = [env.reset(seed=0)[1]["action_mask"]]
    advice += [env.step(action)[4]["action_mask"] for action in range(6)]
    rows = oc.Dataset.from_minari(env.create_dataset("taxi-v0")).transitions
    assert not np.diagonal(advice).all()
    np.testing.assert_array_equal(rows.action_mask, np.logical_or(advice[:6], np.eye(6)))
    np.testing.assert_array_equal(rows.next_action_mask, advice[1:])


@hypothesis.given(strategies.lists(strategies.sampled_from("...TCJ"), min_size=1, max_size=9))
@hypothesis.settings(max_examples=8)
def test_drawn_steps_stop_where_an_episode_does(kinds):
    """Each row goes on (.), terminates (T), is cut off (C), or is followed by a jump (J)."""
    kinds, row = np.array([*kinds, *"." * (9 - len(kinds))]), np.arange(9.0)
    data = oc.Dataset.from_arrays(
        oc.Spec(oc.Box(0.0, 99.0, ()), oc.Discrete(1)),
        obs=row,
        action=0 * row,
        reward=2**row,
        next_obs=row + np.where(kinds == "J", 1.5, 1),
        terminated=kinds == "T",
        truncated=kinds == "C",
    )
    drawn, discount = data.logged.draw(jax.random.key(0), 64, gamma=0.5, n_step=3)
    for first, reward, later, factor in zip(
        drawn.obs.astype(int).tolist(), drawn.reward, drawn.next_obs, discount, strict=True
    ):
        last = next(i for i in range(first, 9) if kinds[i] != "." or i in (first + 2, 8))
        length = last - first + 1
        assert (reward, later) == (2**first * length, data.transitions.next_obs[last])
        assert factor == (kinds[last] != "T") * 0.5**length


def test_the_samples_open_and_act_as_they_did():
    data = oc.Dataset.load(SAMPLES / "dataset-v1.safetensors")
    expected = json.loads((SAMPLES / "offline-v2/expected.json").read_text())
    np.testing.assert_allclose(data.returns, expected.pop("returns"))
    for name, action in expected.items():
        policy = oc.load_policy(SAMPLES / "offline-v2" / name)
        np.testing.assert_allclose(
            policy.step(policy.initial_memory(), [1, 0, 0.5])[0], action, 1e-4
        )
    assert oc.load(SAMPLES / "offline-v2/iql").resume().steps == 8
