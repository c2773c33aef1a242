"""Whatever happens to a node, in whatever order, the installer keeps its promises."""

import pytest


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_a_short_share_of_the_histories(live, first):
    assert live.play_histories(range(first, first + 10)) == 0
