"""The job's modules, through which an optimizer's parameters get their names."""

import weakref
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as registration

_modules: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def install() -> None:
    """Hear of every module that is given a parameter or a child from now on."""
    registration.register_module_parameter_registration_hook(_note)
    registration.register_module_module_registration_hook(_note)


def _note(module: Any, name: str, member: Any) -> None:
    """Remember a module."""
    if not is_dynamo_compiling():
        _modules[id(module)] = module


def known_modules() -> list[Any]:
    """The modules that are still alive."""
    return [module for ref in _modules.valuerefs() if (module := ref()) is not None]


def parameter_names() -> dict[int, tuple[str, str]]:
    """For the id of each parameter: the class of its outermost module, and its name in that."""
    modules = known_modules()
    children = {id(child) for module in modules for child in module.children()}
    names = {}
    for root in modules:
        if id(root) not in children:
            owner = type(root).__name__.removeprefix("FSDP")
            for name, parameter in root.named_parameters():
                parts = [part for part in name.split(".") if not part.endswith("_wrapped_module")]
                names[id(parameter)] = owner, ".".join(parts)
    return names
