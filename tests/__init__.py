import pytest

pytest.register_assert_rewrite(
    "tests.helpers", "tests.node_files", "tests.private_systemd", "tests.vm.shipping"
)
