"""Every `Method` is fully registered, and shared code does not branch on a specific one."""

import re
from pathlib import Path

import rebalancer
from rebalancer.mover.methods.registry import STATE_MACHINES
from rebalancer.moves.move import Method
from rebalancer.planner.methods.registry import METHOD_PLANNERS
from rebalancer.planner.move_reports import build_move_report
from tests.support.mover.move_fixtures import build_duplicates_cluster, build_planner


def test_every_method_has_one_planner_and_a_state_machine():
    assert sorted(planner.method for planner in METHOD_PLANNERS) == sorted(STATE_MACHINES) == sorted(Method)


def test_methods_that_start_the_replacement_first_are_preferred():
    flags = [planner.method.starts_replacement_first for planner in METHOD_PLANNERS]
    assert flags == sorted(flags, reverse=True)


def test_every_method_is_reported_by_its_own_name():
    move = build_planner(build_duplicates_cluster()).find_next_move()
    assert [build_move_report(move._replace(method=method)).method for method in Method] == list(Method)


def test_only_a_methods_own_files_and_the_registries_name_it():
    root = Path(rebalancer.__file__).parent
    pattern = re.compile(rf"\bMethod\.({'|'.join(method.name for method in Method)})\b")
    paths = [path for path in root.rglob("*.py") if path.parent.name != "methods" and pattern.search(path.read_text())]
    assert paths == [root / "moves" / "move.py"]
