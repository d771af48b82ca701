"""One name means one thing."""

import ast
from collections import defaultdict

from support.cli import ROOT


def test_no_two_public_classes_share_a_name():
    homes = defaultdict(set)
    for folder in ("colltrace", "analyzers", "dashboard"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.parse(path.read_text()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    homes[node.name].add(path.resolve())
    assert "RankLog" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
