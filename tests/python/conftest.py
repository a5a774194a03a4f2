import pytest

pytest.register_assert_rewrite("ranks", "support_table", "training")
