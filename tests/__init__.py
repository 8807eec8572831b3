import pytest

pytest.register_assert_rewrite("tests.support.e2e.cluster", "tests.support.e2e.pass_harness")
