"""Other sizes of board, ratings, the terminal, and observations as generals-bots gives them."""

import io
import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from boards import board_of

import openclaw_jax as oc
from openclaw_jax import territory
from openclaw_jax.cli.main import main
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.bots import BOTS
from openclaw_jax.territory.game.sight import Sight
from openclaw_jax.territory.play import matches, terminal
from openclaw_jax.territory.play.ratings import elo

SAMPLE = Path(__file__).parent.parent / "samples" / "player-v1"


@pytest.fixture(scope="module")
def player():
    return territory.Player.load(SAMPLE)


def test_the_same_weights_play_another_size(player, capsys):
    small, large = player.policy("open-7"), player.policy("open-8")
    assert large.spec.action_space == oc.Discrete(8 * 64 + 1)
    assert all(map(np.array_equal, jax.tree.leaves(small), jax.tree.leaves(large)))
    [folder] = SAMPLE.glob("open-7-*")
    assert (
        main(["territory", "match", str(folder), "random", "--size=8", "--games=16", "--json"]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["size"] == 8
    assert result["wins"] > result["losses"]


def test_ratings_recover_the_strengths_behind_the_results():
    truth = np.array([300.0, 0, -100, -200])
    chances = 1 / (1 + 10 ** ((truth - truth[:, None]) / 400))
    np.testing.assert_allclose(elo(1e5 * chances * (1 - np.eye(4))), truth, atol=0.5)


@pytest.mark.slow
def test_a_round_robin_ranks_the_bots():
    env = oc.make_env("Territory-OpenDuel-v0", size=7, max_steps=150)
    standings = territory.round_robin({"a": "random", "b": "settler"}, env, 32)
    assert list(standings.ratings) == ["b", "a"]
    assert standings.results["b", "a"].wins == standings.results["a", "b"].losses > 28
    with pytest.raises(oc.InputError, match="come from duels"):
        territory.round_robin({"a": "random", "b": "hunter"}, "Territory-Open-v0")


def test_the_command_rates_every_bot(capsys):
    assert main(["territory", "rate", "--size=7", "--games=4", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["ratings"].keys() == BOTS.keys()
    assert list(result["ratings"])[-1] == "random"
    assert [x["wins"] + x["draws"] + x["losses"] for x in result["results"]] == [4] * 12


def test_the_settler_meets_an_intruder_and_else_takes_a_city():
    def move(board):
        return np.unravel_index(
            BOTS["settler"](jax.random.key(0), Sight.of(board, 0)), (7, 7, 4, 2)
        )

    city = {(2, 3): 40}
    assert move(board_of({(3, 3): 50}, {(6, 6): 1}, city)) == (3, 3, 0, 0)
    assert move(board_of({(3, 3): 50}, {(6, 6): 1, (3, 4): 9}, city)) == (3, 3, 3, 0)


class Staged(type(oc.make_env("Territory-OpenDuel-v0"))):
    def new_board(self, key):
        return board_of({(0, 0): 30}, {(0, 4): 1, (6, 6): 1}, {(1, 0): 45})


class RushesIfGreedy(oc.Policy):
    """Its likeliest move sends its largest army to the right, and its drawn one is the pass."""

    def act_batch(self, obs, action_mask):
        return 8 * obs[..., 0].reshape(len(obs), -1).argmax(-1) + 6

    def sample_batch(self, key, obs, action_mask):
        return jax.numpy.full(len(obs), 8 * 49), jax.numpy.zeros(len(obs))


def test_a_match_draws_the_moves_unless_it_is_greedy():
    env = Staged(size=7, max_steps=6)
    rusher = RushesIfGreedy(env.bot("random").spec)
    assert territory.match(rusher, rusher, env, 1) == (0, 1, 0)
    assert territory.match(rusher, rusher, env, 1, greedy=True) == (1, 0, 0)


def test_a_person_plays_under_fog():
    class Passes(oc.Policy):
        def act_batch(self, obs, action_mask):
            return jax.numpy.full(len(obs), 8 * 49)

    env = Staged(size=7)
    env, screen = matches.with_opponent(Passes(env.bot("random").spec), env), io.StringIO()
    orders = "u\nh9 r\nb1 r\nwhat\n2\nA1 r r r\nr/\nq\n"
    assert terminal.play(env, 0, io.StringIO(orders), screen) == "You win at tick 6."
    turns = screen.getvalue().split("> ")
    assert turns[0].splitlines()[-8].split() == ["1", "30*", ".", *"~~~~~"]
    assert turns[0].splitlines()[-7].split() == ["2", "+45", ".", *"~~~~~"]
    for turn, message in zip(
        turns[1:], ("edge is in the way", "a1 to g7", "not yours", "no order"), strict=False
    ):
        assert message in turn
    assert turns[6].splitlines()[-8].split() == ["1", "4*", "1", "1", "29", "-6*", "~", "~"]
    assert "~" not in turns[-1]  # the fog has lifted


def test_a_refused_order_leaves_the_position_and_a_wait_ends_at_an_enemy():
    env = Staged(size=7)
    env, screen = matches.with_opponent("hunter", env), io.StringIO()
    outcome = terminal.play(env, 0, io.StringIO("c4 r\n400\n"), screen)
    assert outcome.startswith("You gave up")
    last = screen.getvalue().split("> ")[-2]
    assert re.search(r"-\d", last)
    assert "stand on a1" in last


def test_the_command_plays_until_the_input_ends(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("3\n"))
    assert main(["territory", "play", "random", "--size=7", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"outcome": "You gave up at tick 3."}


def test_each_game_has_a_new_map_unless_a_seed_is_given(monkeypatch, capsys):
    def screen(*flags):
        monkeypatch.setattr(sys, "stdin", io.StringIO(""))
        assert main(["territory", "play", "random", "--size=7", *flags]) == 0
        return capsys.readouterr().out

    first = screen()
    assert first == screen("--seed", re.search(r"--seed (\d+)", first)[1]) != screen()


def as_generals_shows(board, rows, tick):
    """A board without its last rows. What is under fog is not remembered."""
    visible, own = (np.asarray(grid.unpack(x)) for x in (grid.around(board.land[0]), board.land[0]))
    cities, crowns, enemy = (
        np.asarray(grid.unpack(x)) for x in (board.cities, board.crowns, board.land[1])
    )
    layers = {
        "armies": np.asarray(board.army) * visible,
        "generals": crowns & visible,
        "cities": cities & visible,
        "mountains": np.zeros_like(visible),
        "owned_cells": own,
        "opponent_cells": enemy & visible,
        "fog_cells": ~visible & ~cities,
        "structures_in_fog": ~visible & cities,
    }
    return {name: x[:rows] for name, x in layers.items()} | {"timestep": tick}


def test_a_generals_agent_remembers_a_crown_and_stays_on_the_board():
    agent = territory.GeneralsAgent("hunter")
    sighted = board_of({(4, 3): 1, (4, 1): 1}, {(4, 0): 5})
    assert agent.act(as_generals_shows(sighted, 5, 0)).tolist() == [1, 0, 0, 0, 0]
    driven_back = board_of({(4, 3): 9}, {(4, 0): 5, (4, 4): 1})
    assert agent.act(as_generals_shows(driven_back, 5, 1)).tolist() == [0, 4, 3, 2, 0]
    agent.reset()
    assert agent.act(as_generals_shows(driven_back, 5, 0)).tolist() == [0, 4, 3, 3, 0]
    drifter = territory.GeneralsAgent("random")
    assert {drifter.act(as_generals_shows(driven_back, 5, 0))[3] for _ in range(40)} == {0, 2, 3}


def test_the_generals_command_names_its_missing_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "generals", None)
    assert main(["territory", "generals", "hunter"]) == 2
    assert "[generals]" in capsys.readouterr().err
