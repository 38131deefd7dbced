"""Rules, fog, maps and bots."""

import collections
import copy

import jax
import numpy as np
import pytest
from plain_game import DOWN, LEFT, RIGHT, STEPS, UP, Cell, Game, flags

import openclaw_jax as oc
from openclaw_jax.territory.game import grid, maps
from openclaw_jax.territory.game.bots import BOTS
from openclaw_jax.territory.game.rules import play_tick
from openclaw_jax.territory.game.sight import Sight

PASS = None
tick = jax.jit(play_tick)


@jax.jit
def observe(board, player):
    sight = Sight.of(board, player)
    return sight.planes, sight.action_mask, Sight.from_planes(sight.planes).planes


def rows(top, bottom="a*1 . b*1"):
    return f"{top}\n. . .\n{bottom}"


GROWN = "a*2 . b*2"
POSITIONS = {
    "a full move leaves one": ("a.5 . .", (0, 0, RIGHT), PASS, "a.1 a.4 ."),
    "a half move rounds down": ("a.5 . .", (0, 0, RIGHT, True), PASS, "a.3 a.2 ."),
    "friends add up": ("a.5 a.2 .", (0, 0, RIGHT), PASS, "a.1 a.6 ."),
    "a capture costs the defence": ("a.5 b.3 .", (0, 0, RIGHT), PASS, "a.1 a.1 ."),
    "a tie stays the defender's": ("a.5 b.4 .", (0, 0, RIGHT), PASS, "a.1 b.0 ."),
    "a neutral city holds, and does not grow": ("a.5 o9 .", (0, 0, RIGHT), PASS, "a.1 o5 ."),
    "a taken city grows": ("a.5 o3 .", (0, 0, RIGHT), PASS, "a.1 ao2 ."),
    "a mountain blocks": ("a.5 # .", (0, 0, RIGHT), PASS, "a.5 # ."),
    "the edge blocks": (". . a.5", (0, 2, RIGHT), PASS, ". . a.5"),
    "the top edge blocks": (". . a.5", (0, 2, UP), PASS, ". . a.5"),
    "one cannot move": ("a.1 . .", (0, 0, RIGHT), PASS, "a.1 . ."),
    "another's army cannot be moved": ("b.5 . .", (0, 0, RIGHT), PASS, "b.5 . ."),
    "a move from a lost cell lapses": ("a.9 b.3 .", (0, 0, RIGHT), (0, 1, RIGHT), "a.1 a.5 ."),
    "a weakened army sends less": ("a.3 b.6 .", (0, 0, RIGHT), (0, 1, RIGHT), "a.1 b.1 b.3"),
}


def played(game, *moves):
    actions = [8 * game.size**2 if move is PASS else game.action(*move) for move in moves]
    return Game.of(jax.device_get(tick(game.board(), np.int32(actions)))).cells


@pytest.mark.parametrize("name", POSITIONS)
def test_hand_built_positions(name):
    before, first, second, after = POSITIONS[name]
    assert played(Game.drawn(rows(before)), first, second) == Game.drawn(rows(after, GROWN)).cells


def test_the_first_mover_decides_a_race():
    game = Game.drawn(rows("a.9 b.3 ."), first=1)
    assert (
        played(game, (0, 0, RIGHT), (0, 1, RIGHT)) == Game.drawn(rows("a.1 a.7 b.2", GROWN)).cells
    )


def test_the_captor_of_a_crown_inherits_all():
    game = Game.drawn("b.7 . c*1\n. . a.9\na*1 . b*3", players=3)
    after = Game.drawn("a.7 . c*2\n. . a.1\na*2 . ao6")
    assert played(game, (1, 2, DOWN), (0, 0, RIGHT), PASS) == after.cells


def crowded(generator, size, players):
    """A random position in which battles and eliminations are frequent."""
    places = list(np.ndindex(size, size))
    cells = {}
    for place in places:
        kind, owner = generator.choice(list("....#o")), int(generator.integers(-1, players))
        owner = None if kind == "#" or owner < 0 or generator.random() < 0.5 else owner
        cells[place] = Cell(
            kind, owner, int(generator.integers(25)) * (owner is not None or kind == "o")
        )
    for player, index in enumerate(generator.choice(len(places), players, replace=False)):
        cells[places[index]] = Cell("*", player, 1)
    return Game(cells, players, int(generator.integers(players)))


def test_random_games_agree_with_plain_python():
    generator, eliminations, stale_crowns = np.random.default_rng(0), 0, 0
    for players in [2, 3, 4] * 8:
        game = crowded(generator, 6, players)
        board = game.board(seats=4)
        for _ in range(25):
            actions = []
            for player in range(players):
                planes, mask, again = observe(board, player)
                np.testing.assert_allclose(planes, game.planes(player), atol=1e-6)
                np.testing.assert_array_equal(again, planes)
                assert mask.tolist() == game.mask(player)
                legal = np.flatnonzero(mask)
                kills = [a for a in legal[:-1] if game.ends(player, a)[1].kind == "*"]
                choices = [legal, kills or legal, range(-3, len(mask) + 3)][generator.integers(3)]
                actions.append(int(generator.choice(choices)))
                stale_crowns += any(game.cells[p].kind != k for p, k in game.memory[player].items())
            game.play(actions)
            board = tick(board, np.int32(actions + [0] * (4 - players)))
            assert Game.of(jax.device_get(board)).cells == game.cells
        eliminations += players - sum(cell.kind == "*" for cell in game.cells.values())
    assert eliminations >= 10
    assert stale_crowns > 0


def test_nothing_under_fog_reaches_the_observation_or_the_bots():
    generator, changed = np.random.default_rng(1), 0
    choose = jax.jit(lambda b: [bot(jax.random.key(0), Sight.of(b, 0)) for bot in BOTS.values()])
    for _ in range(20):
        game = crowded(generator, 6, 4)
        other = copy.deepcopy(game)
        for place in game.cells.keys() - game.visible(0):
            # Plane 10 tells obstacles from the rest, and no more.
            kind = generator.choice(list("#o" if game.cells[place].kind in "#o" else ".*"))
            other.cells[place] = Cell(
                kind, int(generator.integers(1, 4)), int(generator.integers(99))
            )
            changed += 1
        a, b = (jax.tree.leaves([observe(x.board(), 0), choose(x.board())]) for x in (game, other))
        assert all(map(np.array_equal, a, b))
    assert changed > 100


def test_planes_give_back_large_armies_exactly():
    armies = np.arange(100_000, dtype=np.int32).reshape(-1, 10, 10)
    everywhere = np.full(armies.shape[:2], 1023, np.uint32)
    sight = Sight(everywhere, *[0 * everywhere] * 7, armies, np.zeros(len(armies), np.float32))
    assert np.array_equal(jax.jit(lambda s: Sight.from_planes(s.planes).army)(sight), armies)


@pytest.mark.parametrize("size", [7, 32])
def test_search_agrees_with_a_queue(size):
    game = crowded(np.random.default_rng(size), size, 2)
    board = game.board()
    steps = game.distances([p for p, cell in game.cells.items() if cell.kind == "*"])
    closer, within = map(
        flags,
        jax.jit(grid.search, static_argnums=2)(
            board.crowns, grid.whole(size) & ~board.mountains, (3, 1024)
        ),
    )
    for r, c in game.cells:
        here = steps.get((r, c), np.inf)
        assert within[:, r, c].tolist() == [here <= 3, here < np.inf]
        expected = [steps.get((r + i, c + j), np.inf) < here < np.inf for i, j in STEPS]
        assert closer[:, r, c].tolist() == expected


def generated(layout, size, players, count):
    make = jax.vmap(lambda key: maps.new_board(key, layout, size, players, np.int32(players)))
    boards = jax.device_get(make(jax.random.split(jax.random.key(0), count)))
    games = [Game.of(jax.tree.map(lambda x, i=i: x[i], boards)) for i in range(count)]
    for game in games:
        held = [
            (cell.kind, cell.owner, cell.army)
            for cell in game.cells.values()
            if cell.owner is not None
        ]
        assert sorted(held) == [("*", player, 1) for player in range(players)]
    assert {game.first for game in games} == set(range(players))
    return [(game, [p for p, cell in game.cells.items() if cell.kind == "*"]) for game in games]


@pytest.mark.parametrize(("size", "players"), [(10, 2), (20, 8)])
def test_open_maps(size, players):
    bare, garrisons = 0, set()
    for game, crowns in generated("open", size, players, 150):
        kinds = collections.Counter(cell.kind for cell in game.cells.values())
        assert (kinds["#"], kinds["o"]) in ((0, 0), (13 * size**2 // 100, size**2 // 20))
        bare += kinds["#"] == 0
        garrisons |= {cell.army for cell in game.cells.values() if cell.kind == "o"}
        assert all(0 < x < size - 1 for crown in crowns for x in crown)
        for crown in crowns:
            steps = game.distances([crown])
            assert all(steps[other] >= 7 for other in crowns if other != crown)
    assert garrisons == set(range(41, 51))
    assert 15 <= bare <= 45


@pytest.mark.parametrize(("size", "players"), [(9, 2), (19, 8)])
def test_mazes(size, players):
    rooms, layouts = ((size + 1) // 2) ** 2, set()
    for game, crowns in generated("maze", size, players, 60):
        for (r, c), cell in game.cells.items():
            assert cell.kind in [".*", "o#", "#"][r % 2 + c % 2]
            assert cell.army == {"o": 10, "*": 1}.get(cell.kind, 0)
        cities = {p for p, cell in game.cells.items() if cell.kind == "o"}
        assert len(cities) == rooms - 1 + size**2 // 15
        assert len(game.distances(crowns[:1])) == rooms + len(cities)
        assert all(sum((r + i, c + j) in cities for i, j in STEPS) == 1 for r, c in crowns)
        layouts.add(frozenset(cities))
    assert len(layouts) == 60


def shares(bot, text):
    game, keys = Game.drawn(text), jax.random.split(jax.random.key(0), 4000)
    counts = collections.Counter(_choose(keys, game.board())[bot].tolist())
    return game, {action: count / 4000 for action, count in counts.items()}


@jax.jit
def _choose(keys, board):
    return {name: jax.vmap(bot, (0, None))(keys, Sight.of(board, 0)) for name, bot in BOTS.items()}


def board_of(*lines):
    return "\n".join([f"{line} ." for line in lines] + [". . . . . ."] * (6 - len(lines)))


def test_random_is_uniform_over_legal_moves():
    game, found = shares("random", board_of("a*5 a.1 . . .", "# a.2 . . ."))
    legal = np.flatnonzero(game.mask(0))[:-1]
    assert found == pytest.approx(dict.fromkeys(legal.tolist(), 1 / 8), abs=0.02)


def test_expander_weighs_captures_by_army_and_doubles_enemies():
    game, found = shares("expander", board_of("a*6 b.2 # a.3 b.2", ". # # . #"))
    expected = {(0, 0, RIGHT): 12, (0, 0, DOWN): 6, (0, 3, DOWN): 3}
    assert found == pytest.approx({game.action(*k): w / 21 for k, w in expected.items()}, abs=0.025)
    game, found = shares("expander", board_of("a*3 b.9 . . .", "a.1 . . . ."))
    assert set(found) == {game.action(0, 0, RIGHT), game.action(0, 0, DOWN)}


def test_hunter_takes_its_largest_army_round_mountains_to_a_crown():
    game, found = shares("hunter", board_of("a*9 # b*1 a.1 .", "a.1 a.4 . b.1 ."))
    assert found == {game.action(0, 0, DOWN): 1}
    game, found = shares("hunter", board_of("b.1 a.3 a*2 . ."))
    assert found == {game.action(0, 1, LEFT): 1}
    assert shares("hunter", board_of("b.9 a*3 . . ."))[1] == {8 * 36: 1}


@pytest.mark.parametrize("bot", BOTS)
def test_bots_pass_without_a_legal_move(bot):
    assert shares(bot, board_of("a*1 . . . b*1"))[1] == {8 * 36: 1}


def test_reward_is_the_result_plus_the_change_in_potential():
    env = oc.make_env("Territory-OpenDuel-v0", size=7, opponents=("hunter",))
    step, (state, _) = jax.jit(env.step), jax.jit(env.reset)(jax.random.key(0))

    def outcome(top, *move):
        game = Game.drawn("\n".join([f"{top} . . . .", *[". . . . . . ."] * 6]))
        after, _, reward, over = step(
            jax.random.key(0), state.replace(board=game.board()), game.action(*move)
        )
        return float(reward), bool(over), {k: int(x) for k, x in env.metrics(after).items()}

    before, after = (1 / 2 + 5 / 6) / 2 - 0.5, (2 / 3 + 6 / 8) / 2 - 0.5
    assert outcome("a*5 . b*1", 0, 0, RIGHT)[:2] == (
        pytest.approx(0.99 * after - before, abs=1e-6),
        False,
    )
    assert outcome("a*5 b*1 .", 0, 0, RIGHT) == (
        pytest.approx(1 - before),
        True,
        {"win": 1, "loss": 0, "players": 2},
    )
    assert outcome("a*1 b*5 .", 0, 0, RIGHT) == (
        pytest.approx(before - 1),
        True,
        {"win": 0, "loss": 1, "players": 2},
    )


@pytest.mark.parametrize(
    ("top", "lead"),
    [
        ("a*1 . b*1 . c*1 . .", 0),
        ("a*1 ao1 b*1 o9 c*1 . .", 7 / 9),  # tanh(1.5 ln r) is (r³ − 1) / (r³ + 1)
        ("a*1 ao1 b*1 bo1 bo1 c*1 co1", -19 / 35),
    ],
)
def test_a_tick_pays_for_the_lead_over_the_rival_with_most_cities(top, lead):
    env = oc.make_env("Territory-Open-v0", players=3, shaping=0, lead_reward=0.5)
    game = Game.drawn("\n".join([top + " ." * 13, *[". " * 20] * 19]), players=3)
    state = jax.jit(env.reset)(jax.random.key(0))[0].replace(board=game.board())
    reward = jax.jit(env.step)(jax.random.key(0), state, 8 * 20**2)[2]
    assert reward == pytest.approx(0.5 * lead, abs=1e-6)


@pytest.mark.parametrize(
    ("mode", "settings", "message"),
    [
        ("OpenDuel", {"size": 6}, "size of at least 7, got 6. Try size=10"),
        ("OpenDuel", {"size": 33}, "size must be a whole number from 1 to 32"),
        ("MazeDuel", {"size": 10}, "odd size"),
        ("MazeDuel", {"players": 3}, "for 2 players, got 3"),
        *(("Open", {"players": n}, "for 3 to 8 players") for n in (2, 9)),
        ("Open", {"size": 15}, "room for 4 players.*or players=4"),
        ("Maze", {"curriculum": (5, 1)}, "two rising counts"),
        ("Maze", {"opponents": ("huntr",)}, "Did you mean 'hunter'"),
        ("Maze", {"opponents": ()}, "at least one"),
    ],
)
def test_impossible_settings_are_refused(mode, settings, message):
    with pytest.raises(oc.InputError, match=message):
        oc.make_env(f"Territory-{mode}-v0", **settings)


def test_the_curriculum_follows_episodes():
    env, keys = oc.make_env("Territory-Maze-v0"), jax.random.split(jax.random.key(0), 200)
    for ended, most in zip([999, 1, 3999, 1, 2**31 - 1], [3, 5, 5, 8, 8], strict=True):
        env = env.after_episodes(np.int32(ended))
        assert set(jax.vmap(env.draw_players)(keys).tolist()) == set(range(3, most + 1))
