"""A preset of each suite ends, through the installed command and with its defaults."""

import pytest
from examples import trained_by_the_command


@pytest.mark.parametrize(
    ("agent", "task"),
    [
        ("ppo", "jumanji:Knapsack-v1"),
        ("ppo", "pgx:connect_four"),
        ("ppo", "craftax:Craftax-Classic-Symbolic-v1"),
        ("ppo", "xminigrid:MiniGrid-DoorKey-5x5"),
        ("ppo", "playground:CartpoleBalance"),
        ("mappo", "jaxmarl:MPE_simple_spread_v3"),
        ("ppo", "envpool:Hopper-v4"),
        ("ppo", "gymnasium:BreakoutNoFrameskip-v4"),
    ],
)
def test_a_preset_ends(agent, task, tmp_path):
    assert trained_by_the_command(agent, task, tmp_path)["preset"] == task
