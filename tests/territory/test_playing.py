"""Training, players, matches and replays."""

import functools
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import openclaw_jax as oc
from openclaw_jax import territory
from openclaw_jax.cli.main import main
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import take
from openclaw_jax.envs.base import spec_of, with_changes
from openclaw_jax.execution import loop
from openclaw_jax.territory.game.sight import Sight

SAMPLE = Path(__file__).parent.parent / "samples" / "player-v1"
AGENT = oc.preset("ppo", "Territory-OpenDuel-v0/armies")[0].replace(
    num_envs=16, rollout_steps=32, minibatches=2
)
ENV = oc.make_env(
    "Territory-OpenDuel-v0",
    size=7,
    opponents=("expander", "self"),
    pool_size=3,
    pool_interval=2,
    maps_per_iteration=8,
)


def same(a, b):
    return all(map(np.array_equal, jax.tree.leaves(a), jax.tree.leaves(b)))


@functools.cache
def first_iterations(optimized):
    size = AGENT.steps_per_iteration
    runs = [oc.train(AGENT, ENV, 60 * size, stop_at=size)]
    for iteration in range(2, 9):
        runs.append(runs[-1].resume(stop_at=iteration * size))
    return runs


@pytest.fixture
def runs(request):
    """One run after each of its first 8 iterations.

    A module's fixture would miss the test's compile options, and so would round differently.
    """
    return first_iterations(request.node.get_closest_marker("optimized") is not None)


@pytest.fixture(scope="module")
def player():
    return territory.Player.load(SAMPLE)


def test_the_pool_holds_earlier_policies_and_maps_are_new(runs):
    changes = [run.state.env_changes for run in runs]
    # Policies join after iterations 1, 3, 5 and 7; the last takes the place of the first.
    for slot, iteration in enumerate([7, 3, 5]):
        assert same(take(changes[-1]["pool"], slot), runs[iteration - 1].policy)
    rivals = [[same(c["rival"], run.policy) for run in runs].index(True) for c in changes]
    assert all(rival <= now for now, rival in enumerate(rivals))
    assert len(set(rivals)) > 1
    layouts = {
        (m.tobytes(), c.tobytes())
        for x in changes
        for m, c in zip(x["boards"].mountains, x["boards"].land, strict=True)
    }
    assert len(layouts) > 55


@pytest.mark.parametrize(
    "options", ["quick", pytest.param("users", marks=[pytest.mark.optimized, pytest.mark.slow])]
)
def test_a_saved_run_resumes_exactly(runs, tmp_path, options):
    runs[3].save(tmp_path / "run")
    assert same(oc.load(tmp_path / "run").resume(stop_at=runs[-1].steps).state, runs[-1].state)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.long
def test_it_learns_to_beat_the_hunter():
    def win_intervals(iterations):
        size = AGENT.steps_per_iteration
        runs = oc.sweep(AGENT, ENV, 200 * size, seeds=3, stop_at=iterations * size)
        return np.array([territory.match(x, "hunter", ENV, 128).intervals["wins"] for x in runs])

    # Seeds 100 to 105 win 18 to 27 games at first, and 89 to 124 at the end. The bound needs 76.
    assert win_intervals(1)[:, 1].max() < 0.5 < np.median(win_intervals(200)[:, 0])


@pytest.fixture
def dense_run():
    agent = oc.PPO(recurrent="gru", hidden=(4,), memory_size=4, num_envs=4, rollout_steps=2)
    return oc.train(agent, ENV.replace(opponents=("self",), max_steps=4), 8)


def test_a_dense_network_is_refused_on_another_size(dense_run):
    with pytest.raises(oc.InputError, match="fits a size of 7 alone"):
        territory.Player([dense_run]).policy("open-8")


def test_a_recurrent_policy_plays_any_seat_with_a_memory_of_its_own(dense_run):
    run, env = dense_run, dense_run.env
    memory = np.asarray(jax.tree.leaves(run.state.episodes.state.memory)[0])
    assert memory.shape[:2] == (4, 1)
    assert memory.any()
    assert territory.match("random", run, env, 2, greedy=True).draws == 2
    assert len(territory.replay(run, run, env).frames) == 5
    player, obs = territory.Player([run]), jax.jit(env.reset)(jax.random.key(0))[1]
    first = player.step(None, obs)[1]
    assert not same(first, player.step(first, obs)[1])
    with pytest.raises(oc.InputError, match="This player remembers"):
        player.act(obs)


@pytest.mark.slow
def test_sampled_moves_are_legal_and_the_first_ratio_is_one(runs):
    @jax.jit
    def collect(state):
        keys = loop._Keys.create(loop.iteration_key(state), 32, 16)
        rollout = loop._collect(
            *loop.paired(AGENT, with_changes(ENV, state.env_changes)), state, keys, False
        )[1]
        policy = state.agent.policy
        flat = AGENT.prepare(state.agent, rollout)[1]
        pi, outputs = policy.run_actor(flat.obs, flat.action_mask)
        _, measured = AGENT.actor_loss(
            oc.Prediction.of(policy, None, outputs, distribution=pi), flat
        )
        drawn = jax.lax.map(
            lambda key: pi.from_noise(AGENT.replace(num_envs=512).draw(key, policy.spec)),
            jax.random.split(jax.random.key(0), 2000),
        )
        return flat, drawn, pi.log_prob(flat.action) - flat.log_prob, measured["clip_fraction"]

    flat, drawn, log_ratio, clipped = jax.device_get(collect(runs[-1].state))
    assert drawn.size > 1_000_000
    assert flat.action_mask.mean() < 0.2
    assert flat.action_mask[np.arange(512), np.vstack([flat.action, drawn])].all()
    assert np.abs(log_ratio).max() < 1e-5
    assert not clipped.any()


@pytest.mark.slow
def test_a_small_maps_weights_start_a_large_one(player):
    small = player.runs["open-7"]
    large = oc.make_env("Territory-Maze-v0", size=7, players=3, max_steps=4, opponents=("random",))
    agent = small.agent.replace(learning_rate=0.0)
    run = oc.train(agent, large.replace(size=11), 5 * agent.steps_per_iteration, start_from=small)
    assert same(run.policy, small.policy)
    assert run.policy.spec.action_space == oc.Discrete(8 * 121 + 1)
    assert run.state.env_changes["episodes_played"] == run.metrics["episodes"].sum() > 0
    with pytest.raises(oc.InputError, match=r"to start from has float32\[.*same network"):
        oc.train(agent.replace(channels=(5,)), large, 100, start_from=small)


def test_the_accelerator_networks_are_the_same_for_every_size():
    agent, _ = oc.preset("ppo", "territory-accelerator")

    def shapes(name):
        state = jax.eval_shape(
            lambda key: agent.init(key, spec_of(oc.make_env(name))), jax.random.key(0)
        )
        return {path: x.shape for path, x in named_leaves(state.policy).items()}

    small = shapes("Territory-MazeDuel-v0")
    assert small == shapes("Territory-Open-v0")
    assert small["actor/network/trunk/conv_0/kernel"] == (5, 5, 12, 48)
    assert small["critic/trunk/conv_3/kernel"] == (3, 3, 48, 48)
    assert small["actor/network/moves/kernel"] == (48, 8)
    with pytest.raises(oc.InputError, match=r"for the territory game.*architecture='dense'"):
        oc.train(agent, oc.make_env("CartPole-v1"), 100)


def observation(name, size):
    return jax.jit(oc.make_env(name, size=size).reset)(jax.random.key(1))[1].at[..., 0].multiply(4)


def test_a_player_picks_its_mode_and_is_ready_after_warm_up(player, compilations):
    boards = {
        "open-7": observation("Territory-OpenDuel-v0", 7),
        "maze-7": observation("Territory-MazeDuel-v0", 7),
    }
    key = jax.random.key(0)
    player.warm_up()
    compilations.clear()
    moves = {mode: (player.act(obs), player.act(obs, key=key)) for mode, obs in boards.items()}
    assert compilations == []
    for mode, obs in boards.items():
        mask = jax.jit(lambda x: Sight.from_planes(x).action_mask)(obs)
        assert mask[np.array(moves[mode])].all()
        other = territory.Player([run for name, run in player.runs.items() if name != mode])
        with pytest.raises(oc.InputError, match=f"board is of the mode {mode}"):
            other.act(obs)
    with pytest.raises(oc.InputError, match=r"shape \(N, N, 12\), got \(7, 7\)"):
        player.act(np.zeros((7, 7)))


def test_a_player_is_saved_whole(player, tmp_path, monkeypatch):
    folder = tmp_path / "player"
    shutil.copytree(SAMPLE, folder)
    with pytest.raises(oc.InputError, match="already holds a player"):
        player.save(folder)
    one = territory.Player([player.runs["maze-7"]])
    with monkeypatch.context() as patch:
        patch.setattr("openclaw_jax.territory.play.player.write_atomically", None)
        with pytest.raises(TypeError):
            one.save(folder, overwrite=True)
    assert json.loads((folder / "player.json").read_text())["modes"].keys() == player.runs.keys()
    one.save(folder, overwrite=True)
    [again] = territory.Player.load(folder).runs.values()
    assert same(again.state, player.runs["maze-7"].state)
    assert again.state.agent.actor_optimizer.count > 0
    for text, message in (('{"format_version": 2}', "format version 2"), ("{", "damaged")):
        (folder / "player.json").write_text(text)
        with pytest.raises(oc.InputError, match=message):
            territory.Player.load(folder)


@pytest.mark.slow
@pytest.mark.optimized
def test_the_hunter_beats_the_expander_in_95_per_cent_of_games(capsys):
    assert main(["territory", "match", "Hunter", "expander", "--games", "512", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["wins"] + result["draws"] + result["losses"] == 512
    low, high = result["intervals"]["wins"]
    assert low - 0.01 < 0.95 < high + 0.01


def test_a_run_folder_plays_and_is_animated(tmp_path, capsys):
    out, mode = tmp_path / "game.gif", ["--env", "Territory-OpenDuel-v0"]
    [folder] = SAMPLE.glob("maze-7-*")
    # The mode is the run's own.
    assert main(["territory", "replay", "hunter", str(folder), "--size=7", f"--out={out}"]) == 0
    with Image.open(out) as image:
        assert image.n_frames > 10
    for words, message in (
        ([str(folder), "random", *mode], "mode open-10, and the player knows maze-7"),
        (["huntr", "random"], "Did you mean 'hunter'"),
        (["hunter", "random", "--env", "CartPole-v1"], "not the territory game"),
        (["hunter", "random", "--games", "0"], "games must be"),
    ):
        assert main(["territory", "match", *words]) == 2
        assert message in capsys.readouterr().err


def test_the_policy_acts_and_values_from_the_planes_alone(runs, tmp_path):
    run, planes = runs[-1], observation("Territory-OpenDuel-v0", 7)
    mask = Sight.from_planes(planes).action_mask
    oc.load_policy(run).save(tmp_path / "policy.safetensors")
    served = oc.load_policy(tmp_path / "policy.safetensors")
    assert served.act(planes, mask) == run.policy.act(planes, mask)
    assert served.value(planes) == pytest.approx(float(run.policy.value(planes)), abs=1e-5)
    first, last = (jax.tree.leaves(x.policy.critic["own"]) for x in (runs[0], run))
    assert not any(map(np.array_equal, first, last))
    larger = territory.Player([run]).act(observation("Territory-OpenDuel-v0", 9))
    assert Sight.from_planes(observation("Territory-OpenDuel-v0", 9)).action_mask[larger]


@pytest.mark.slow
def test_a_released_run_starts_another_with_its_own_network(tmp_path):
    [folder] = SAMPLE.glob("open-7-*")
    agent = oc.load(folder).agent
    words = ["train", "ppo", "Territory-OpenDuel-v0", f"--start-from={folder}", f"--out={tmp_path}"]
    words += ["--steps=4", "--episodes=1", "--env.max-steps=4", "--num-envs=2"]
    words += ["--channels", *map(str, agent.channels), "--hidden", *map(str, agent.hidden)]
    assert main(words) == 0
    assert oc.load(tmp_path).agent.architecture == "board_paths"


@pytest.mark.slow
def test_a_run_starts_another_from_the_preset_of_its_own_network(runs, tmp_path):
    runs[-1].save(tmp_path / "first")
    words = ["train", "ppo", "Territory-MazeDuel-v0", f"--start-from={tmp_path / 'first'}"]
    words += ["--steps=4", "--episodes=1", "--env.max-steps=4", "--num-envs=2"]
    assert main([*words, f"--out={tmp_path / 'second'}"]) == 0
    assert oc.load(tmp_path / "second").agent.architecture == "board_armies"
