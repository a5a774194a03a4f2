import pytest

pytest.register_assert_rewrite("ranks", "support_table", "training")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes minutes or gigabytes; runs only with -m slow")
    config.option.markexpr = config.option.markexpr or "not slow"
