"""Test modules share code only through modules that contain no tests."""

import ast
from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parent


def find_test_module_imports(source):
    """Returns the line numbers of the statements in `source` that import a test module or a conftest."""
    line_numbers = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            dotted_names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            if any(part == "conftest" or part.startswith("test_") for part in ".".join(dotted_names).split(".")):
                line_numbers.append(node.lineno)
    return line_numbers


@pytest.mark.parametrize(
    "statement",
    ["import tests.a.test_b", "from tests.a import test_b", "from .test_b import c", "from tests.conftest import c"],
)
def test_every_import_form_is_detected(statement):
    assert find_test_module_imports(f"import tests.support.objects\n{statement}") == [2]


def test_no_module_imports_a_test_module_or_a_conftest():
    violations = [
        f"{path.relative_to(TESTS_DIRECTORY)}:{line_number}"
        for path in TESTS_DIRECTORY.rglob("*.py")
        for line_number in find_test_module_imports(path.read_text())
    ]
    assert not violations, "move the shared code to tests/support/"
