import signal

import pytest

pytest.register_assert_rewrite("faults", "ranks", "support_table", "training")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes minutes or gigabytes; runs only with -m slow")
    config.addinivalue_line("markers", "gpus: uses pretended GPUs; runs only with -m gpus")
    config.option.markexpr = config.option.markexpr or "not slow and not gpus"
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
