"""Lists what programs can rely on: the public signatures and the commands' flags."""

import inspect

from typer.main import get_command

import distroc as dr
from distroc.cli.app import app


def _parameters(function):
    return [
        [name, own.kind.name, None if own.default is own.empty else repr(own.default)]
        for name, own in inspect.signature(function).parameters.items()
    ]


def _describe(name, value):
    if inspect.isclass(value) and issubclass(value, BaseException):
        bases = [base.__name__ for base in value.__mro__[1:]]
        return {name: {"bases": [base for base in bases if base != "object"]}}
    if not inspect.isclass(value):
        return {name: {"parameters": _parameters(value)} if inspect.isfunction(value) else {}}
    has_constructor = name not in ("OperatingPoint", "Surface")  # theirs are private
    found = {name: {"parameters": _parameters(value)} if has_constructor else {}}
    for base in value.__mro__:
        for member in vars(base) if base.__module__.startswith("distroc") else ():
            if not member.startswith(("_", "set_")):
                own = getattr(value, member)
                found |= _describe(f"{name}.{member}", getattr(own, "__func__", own))
    return found


def signatures():
    found = {}
    for prefix, module in (("", dr), ("plot.", dr.plot)):
        for name in module.__all__:
            found |= _describe(prefix + name, getattr(module, name))
    return found


def flags():
    return {
        name: {
            flag: {"required": own.required, "nargs": own.nargs, "repeatable": own.multiple}
            | {"default": None if own.required else str(own.default)}
            for at, own in enumerate(command.params)
            for flag in (own.opts if own.param_type_name == "option" else [f"argument {at}"])
        }
        for name, command in get_command(app).commands.items()
    }
