"""Policy keys and values are read and written with their version 1 spelling."""

import pytest
import yaml

from tests.support.documents import assert_contains, read_fixture

POLICY_NAMES = ["spreading", "packing", "default-values", "descheduler-v1alpha1", "descheduler-v1alpha2"]


@pytest.mark.parametrize("suffix", ["yaml", "converted.yaml"])
@pytest.mark.parametrize("name", POLICY_NAMES)
def test_convert_preserves_every_key_and_value(run_cli, name, suffix):
    result = run_cli("convert", f"policies/{name}.{suffix}")
    assert result.code == 0, result.stderr
    assert_contains(yaml.safe_load(result.stdout), yaml.safe_load(read_fixture(f"policies/{name}.converted.yaml")))


@pytest.mark.parametrize("preset", ["default", "after-maintenance", "bin-packing", "conservative", "housekeeping"])
def test_preset_name_is_accepted_as_an_argument_and_in_extends(run_cli, tmp_path, preset):
    policy_path = tmp_path / "policy.yaml"
    policy_path.write_text(f"extends: {preset}\n")
    assert (run_cli("check", preset).code, run_cli("check", policy_path).code) == (0, 0)
