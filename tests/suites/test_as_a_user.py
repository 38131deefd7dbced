"""A preset of each suite ends, through the installed command and with its defaults."""

import pytest
from examples import trained_by_the_command


@pytest.mark.parametrize(
    ("agent", "task"),
    [
        ("ppo", "jumanji:Knapsack-v1"),
        ("ppo", "pgx:connect_four"),
        pytest.param("ppo", "craftax:Craftax-Classic-Symbolic-v1", marks=pytest.mark.long),
        pytest.param("ppo", "xminigrid:MiniGrid-DoorKey-5x5", marks=pytest.mark.long),
        pytest.param("ppo", "playground:CartpoleBalance", marks=pytest.mark.long),
        ("mappo", "jaxmarl:MPE_simple_spread_v3"),
        ("ppo", "envpool:Hopper-v4"),
        ("ppo", "gymnasium:BreakoutNoFrameskip-v4"),
    ],
)
def test_a_preset_ends(agent, task, tmp_path):
    assert trained_by_the_command(agent, task, tmp_path)["preset"] == task
