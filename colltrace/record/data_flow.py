"""Which variables of a function say what a call's data is, worked out from the source alone.

    for shard in shards:
        train(load(shard))
        for name in names:
            value = torch.tensor(metrics[name])
            dist.all_reduce(value)

Here `name` is a *key* of the call, since it selects the data. So is a variable under which the
result is kept, as in `totals[name] = value`. `shard` is none: data is followed through attributes,
methods and conversions, and not into the arguments of other functions.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from colltrace.record.files import syntax_tree

# Functions whose result stands for their first argument.
_CONVERSIONS = re.compile(
    r"(as_)?tensor|Tensor|from_numpy|(as)?array|stack|cat|clone|float|int|list|tuple|set|sorted"
    r"|reversed|enumerate|getattr"
)
_LOOKUPS = ("get", "pop", "setdefault", "get_submodule", "get_parameter", "get_buffer")
_OPTIONS = ("group", "op", "src", "dst", "async_op", "device", "dtype")
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = (*_LOOPS, *_COMPREHENSIONS, *_FUNCTIONS, ast.ClassDef, ast.Lambda)
_MAX_KNOWN_LINES = 1 << 12


class DataPath(NamedTuple):
    """How a collective's data passes between a function and its caller."""

    function: str = ""
    parameters: tuple[str, ...] = ()  # the positional ones
    carriers: frozenset[str] | None = None  # the parameters that bring the data; None: any may
    returned: bool = True  # the function returns the result
    in_place: bool = True  # the result is left in the very object that it was given

    @property
    def has_ended(self) -> bool:
        """Whether the caller has nothing to do with the data."""
        return self.carriers == frozenset() and not self.returned


_NO_FLOW = DataPath(carriers=frozenset(), returned=False)


class Key(NamedTuple):
    """A variable that may say what a call's data is."""

    name: str
    origin: str  # the source of what it loops over or was assigned; "" for a parameter
    only_reported: bool = False  # it selects nothing, and is printed or logged with the result


@lru_cache(maxsize=_MAX_KNOWN_LINES)
def keys_at(
    file: str, code: CodeType, line: int, inner: DataPath
) -> tuple[tuple[Key, ...], DataPath]:
    """The keys of the call at a line, and the flow from there to the function's own caller."""
    tree = syntax_tree(file)
    if tree is None:
        return (), _NO_FLOW
    scope = _Scope(tree, line)
    calls = scope.calls_of(inner.function)
    if _only_passes_on(code, calls):
        return (), inner
    operands = [operand for call in calls for operand in _operands(call, inner)]
    for operand in operands:
        scope.follow_back(operand)
    results = set()
    if inner.in_place:
        results = {operand.id for operand in operands if isinstance(operand, ast.Name)}
    returned = scope.follow_result(results, calls if inner.returned else [])
    if scope.is_pooled:
        return (), _NO_FLOW
    parameters = code.co_varnames[: code.co_argcount]
    carriers, in_place = frozenset(scope.carriers), not results.isdisjoint(scope.carriers)
    return scope.keys(), DataPath(code.co_name, parameters, carriers, returned, in_place)


def _only_passes_on(code: CodeType, calls: list[ast.Call]) -> bool:
    """Whether a function is a wrapper, which makes one of these calls with its own `*args`."""
    if not code.co_flags & inspect.CO_VARARGS:
        return False
    if code.co_varnames[: code.co_argcount] not in ((), ("self",), ("cls",)):
        return False
    return any(isinstance(one, ast.Starred) for call in calls for one in call.args)


class _Scope:
    """The function around a line, without the loops and inner functions that are not around it."""

    def __init__(self, tree: ast.Module, line: int) -> None:
        self.carriers: set[str] = set()  # the parameters from which the data comes
        self._line = line
        self._nodes = list(_walk_towards(tree, line))
        functions = [node for node in self._nodes if isinstance(node, _FUNCTIONS)]
        if functions:
            self._nodes = list(_walk_towards(functions[-1], line))
        self._parameters = {node.arg for node in self._nodes if isinstance(node, ast.arg)}
        self._keys: list[str] = []
        self._kept: list[str] = []
        self._reported: list[str] = []
        self._is_summed = False
        self._followed: set[tuple[str, int]] = set()

    @property
    def is_pooled(self) -> bool:
        """Whether the result only goes into one sum for all keys, where their order is no fault."""
        return self._is_summed and not self._kept

    def calls_of(self, function: str) -> list[ast.Call]:
        """The line's calls of a function; all its calls, if none has that name."""
        calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        calls = [call for call in calls if _spans(call, self._line)]
        return [call for call in calls if _function_name(call) == function] or calls

    def keys(self) -> tuple[Key, ...]:
        """The keys that were found, without those that hold a value of an earlier pass."""
        keys, selecting = [], self._keys + self._kept
        for name in dict.fromkeys(selecting + self._reported):
            binding = self._binding(name, self._line + 1)
            if binding is not None:
                keys.append(Key(name, ast.unparse(binding[1]), name not in selecting))
            elif name in self._parameters:
                keys.append(Key(name, "", name not in selecting))
        return tuple(keys)

    def follow_back(self, node: ast.expr) -> None:
        """Note the keys that select an expression's value, and the parameters that bring it."""
        if isinstance(node, ast.Name):
            self._follow_variable(node)
            return
        self._keys += _lookup_keys(node)
        for part in _carrying_parts(node):
            self.follow_back(part)

    def _follow_variable(self, variable: ast.Name) -> None:
        """Follow a variable to where it got its value."""
        if (variable.id, variable.lineno) in self._followed:
            return
        self._followed.add((variable.id, variable.lineno))
        binding = self._binding(variable.id, variable.lineno)
        if binding is None:
            self.carriers |= {variable.id} & self._parameters
            return
        target, value, is_loop = binding
        if is_loop:
            self._keys += sorted(_variables([target]))  # as in `for name, value in items`
        self.follow_back(value)

    def _binding(self, name: str, line: int) -> tuple[ast.expr, ast.expr, bool] | None:
        """A variable's last target and value before a line, and whether they are a loop's."""
        found = None
        for node in self._nodes:
            if isinstance(node, ast.comprehension) and name in _assigned(node.target):
                return node.target, node.iter, True
            if getattr(node, "lineno", line) >= line:
                continue
            if isinstance(node, ast.For | ast.AsyncFor) and name in _assigned(node.target):
                found = node.target, node.iter, True
            for target, value in _assignments(node):
                if name in _assigned(target):
                    found = target, value, False
        return found

    def follow_result(self, results: set[str], calls: list[ast.Call]) -> bool:
        """Note the keys under which the result is kept, and say whether it is returned."""
        returned = False
        for node in self._nodes:
            value = getattr(node, "value", None)
            if not isinstance(node, ast.stmt | ast.DictComp) or value is None:
                continue
            if (node.end_lineno or 0) < self._line or not _mentions(value, results, calls):
                continue
            if isinstance(node, ast.Return):
                returned = True
            elif isinstance(node, ast.DictComp):
                self._kept += sorted(_variables([node.key]))
            elif isinstance(node, ast.Expr):
                self._reported += sorted(_variables([value]))
            elif isinstance(node, ast.AugAssign):
                self._kept += _keys_within(node.target)
                self._is_summed |= isinstance(node.op, ast.Add)
            for target, _ in _assignments(node):
                self._kept += _keys_within(target)
                results = results | _assigned(target)
                if isinstance(target, ast.Attribute):
                    self.follow_back(target.value)  # what selects the object that keeps it
        return returned


def _walk_towards(root: ast.AST, line: int) -> Iterator[ast.AST]:
    """A tree's nodes in the source's order, without the blocks that are not around a line."""
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, _BLOCKS) and not _spans(node, line):
            continue
        yield node
        pending += reversed(list(ast.iter_child_nodes(node)))


def _spans(node: ast.stmt | ast.expr, line: int) -> bool:
    """Whether a line is one of a node's."""
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _function_name(call: ast.Call) -> str:
    """The last part of the name that is called, such as "all_reduce"; else ""."""
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _operands(call: ast.Call, inner: DataPath) -> list[ast.expr]:
    """The expressions of a call that bring the data."""
    named = {one.arg: one.value for one in call.keywords if one.arg not in _OPTIONS}
    if inner.carriers is None:
        return [*call.args[:2], *named.values()]
    if not inner.carriers:
        return []
    arguments = list(call.args)
    if inner.parameters[:1] in (("self",), ("cls",)):
        arguments.insert(0, call.func)
    is_spread = None in named or any(isinstance(one, ast.Starred) for one in arguments)
    if is_spread or not inner.carriers <= {*inner.parameters, *named}:
        return [*arguments, *named.values()]
    named.update(zip(inner.parameters, arguments, strict=False))
    return [value for name, value in named.items() if name in inner.carriers]


def _carrying_parts(node: ast.expr) -> list[ast.expr]:
    """The parts of an expression whose value it passes on, whole or converted."""
    if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        return [node.value]
    if isinstance(node, ast.List | ast.Tuple):
        return node.elts
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if not isinstance(node, ast.Call):
        return []
    if _CONVERSIONS.fullmatch(_function_name(node)):
        return [node.func, *node.args[:1]]
    return [node.func]


def _lookup_keys(node: ast.AST) -> list[str]:
    """The variables by which an expression looks something up: `a[key]`, `a.get(key)`..."""
    if isinstance(node, ast.Subscript):
        return sorted(_variables([node.slice]))
    if not isinstance(node, ast.Call):
        return []
    if _function_name(node) == "getattr":
        return sorted(_variables(node.args[1:2]))
    if _function_name(node) in _LOOKUPS:
        return sorted(_variables(node.args[:1]))
    return []


def _keys_within(target: ast.expr) -> list[str]:
    """The variables by which any part of an assignment's target is looked up."""
    return [key for node in ast.walk(target) for key in _lookup_keys(node)]


def _assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    """The targets of an assignment, each with the value."""
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    if isinstance(node, ast.AnnAssign) and node.value is not None:
        return [(node.target, node.value)]
    return []


def _assigned(target: ast.expr) -> set[str]:
    """The variables that get a value from an assignment to a target."""
    return {name.id for name in _names([target]) if isinstance(name.ctx, ast.Store)}


def _variables(nodes: Iterable[ast.expr]) -> set[str]:
    """The variables in some expressions."""
    return {name.id for name in _names(nodes)}


def _names(nodes: Iterable[ast.expr]) -> Iterator[ast.Name]:
    """Every use of a variable in some expressions."""
    for root in nodes:
        for node in ast.walk(root):
            if isinstance(node, ast.Name):
                yield node


def _mentions(value: ast.expr, results: set[str], calls: list[ast.Call]) -> bool:
    """Whether an expression holds one of the calls, or a variable that has their result."""
    if not results.isdisjoint(_variables([value])):
        return True
    return any(node in calls for node in ast.walk(value))
