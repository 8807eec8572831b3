import json

import pytest

from rebalancer.errors import InputError
from rebalancer.policy.loading import load_policy


@pytest.fixture(scope="session")
def load_content(tmp_path_factory):
    """Returns a function that writes `content` to a file, as JSON unless it is a string, and loads that file as a
    policy.
    """
    path = tmp_path_factory.mktemp("policy") / "policy.yaml"

    def write_and_load(content):
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return load_policy(path)

    return write_and_load


@pytest.fixture(scope="session")
def get_load_error(load_content):
    def get_error_message(content):
        with pytest.raises(InputError) as exc_info:
            load_content(content)
        return str(exc_info.value)

    return get_error_message
