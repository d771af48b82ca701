"""The user's own lines behind a call that code from torch.compile makes.

While a compiled function runs, its frame stays at its `def`, and generated code makes the calls.
That code names the node of the graph that each line stands for, and a node knows the stack from
which it was traced.
"""

import re
import sys
import weakref
from types import CodeType
from typing import Any

from colltrace.record.files import line_of
from colltrace.record.imports import after_import
from colltrace.record.stacks import Places
from colltrace.record.torch.patching import Observation, observe

_COMPILED = "__compiled_fn"  # how the global names begin under which Dynamo calls a graph
_TRACED_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_FX_NODE = re.compile(r"\s*(\w+)")  # `all_reduce = torch.ops...`
_INDUCTOR_NODE = re.compile(r"Source Nodes: \[(?:\w+, )*(\w+)\]")  # the last is the call itself
_MAX_COMMENT_DISTANCE = 3  # lines between Inductor's comment and its call
_NO_CODE = compile("", "", "exec")

_traced: dict[str, dict[str, str]] = {}  # each Dynamo graph's stack traces, by the node's name
_fx_modules: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()  # by file


def install() -> None:
    """Watch graphs being compiled, if torch.compile is ever used."""
    after_import("torch._dynamo.output_graph", _patch)


def _patch() -> None:
    """Observe Dynamo's graphs, and the Python code that is made from any graph."""
    output_graph = sys.modules["torch._dynamo.output_graph"].OutputGraph
    if "install_global_unsafe" in vars(output_graph):  # else calls only show the function's line
        observe(output_graph, "install_global_unsafe", _graph_compiled)
        observe(sys.modules["torch.fx"].GraphModule, "recompile", _code_generated)


def _graph_compiled(session: Any, output: Any, name: str, *_: Any, **__: Any) -> Observation:
    """Keep the stack traces of a graph that Dynamo has compiled."""
    if name.startswith(_COMPILED):
        nodes = output.graph.nodes
        _traced[name] = {node.name: sys.intern(node.stack_trace or "") for node in nodes}
    yield


def _code_generated(session: Any, module: Any, *_: Any, **__: Any) -> Observation:
    """Note which graph a piece of generated code runs."""
    yield
    code = getattr(type(module).forward, "__code__", None)
    if code is not None:
        _fx_modules[code.co_filename] = module


def with_traced_lines(places: Places) -> Places:
    """A stack with the traced lines in place of its innermost compiled function's `def`."""
    if not _traced:
        return places
    for depth, (code, _) in enumerate(places):
        graph = next((_traced[name] for name in code.co_names if name in _traced), None)
        if graph is not None:
            traced = _places_in(_stack_trace(places[:depth], graph)) or (places[depth],)
            return places[:depth] + traced + places[depth + 1 :]
    return places


def _stack_trace(inner: Places, graph: dict[str, str]) -> str:
    """The stack trace of the node that generated code among these places is running, or ""."""
    for code, line in inner:
        module = _fx_modules.get(code.co_filename)
        if module is not None:
            return _of_fx_line(module, line_of(code.co_filename, line))
        for number in range(line - 1, line - 1 - _MAX_COMMENT_DISTANCE, -1):
            comment = _INDUCTOR_NODE.search(line_of(code.co_filename, number))
            if comment:
                return graph.get(comment[1], "")
    return ""


def _of_fx_line(module: Any, source: str) -> str:
    """The stack trace of the node for which one line of a graph's code stands."""
    name = _FX_NODE.match(source)
    for node in module.graph.nodes:
        if name and node.name == name[1]:
            return node.stack_trace or ""
    return ""


def _places_in(stack_trace: str) -> Places:
    """The places of a formatted stack trace, each with a code object that only names it."""
    places: list[tuple[CodeType, int]] = []
    for file, line, function in _TRACED_FRAME.findall(stack_trace):
        places.append((_NO_CODE.replace(co_filename=file, co_name=function), int(line)))
    return tuple(reversed(places))
