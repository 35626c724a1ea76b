"""A user's function: the fingerprint that tells it from another, and its way to the workers.

The fingerprint covers what the function does: its instructions, and every value that they can
reach by name. It leaves out where the function stands, its name, its comments and its docstring.
A library's own functions and classes count by name only.
"""

import copyreg
import dis
import hashlib
import importlib
import importlib.util
import io
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_INSTALLED = {"site-packages", "dist-packages"}
_OTHER_CODE = (ModuleType, property, cached_property, classmethod)
_CACHED_FUNCTION: Any = type(lru_cache(len))

# The compiler's choice of these depends on line breaks, and on what else the file or cell imports.
_IDLE_INSTRUCTIONS = {"NOP", "EXTENDED_ARG", "PUSH_NULL", "NOT_TAKEN"}
_SAME_INSTRUCTIONS = {
    "LOAD_METHOD": ["LOAD_ATTR"],
    "LOAD_FAST_BORROW": ["LOAD_FAST"],
    "LOAD_FAST_LOAD_FAST": ["LOAD_FAST", "LOAD_FAST"],
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ["LOAD_FAST", "LOAD_FAST"],
    "STORE_FAST_LOAD_FAST": ["STORE_FAST", "LOAD_FAST"],
    "STORE_FAST_STORE_FAST": ["STORE_FAST", "STORE_FAST"],
}
_NAMING_OPCODES = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_JUMPING_OPCODES = {*dis.hasjrel, *dis.hasjabs}


def fingerprint_and_pickle(function: Callable[..., Any]) -> tuple[str, bytes]:
    """Return a function's fingerprint, and its pickle for the workers.

    The user's modules travel by value, since a worker may lack them or hold an older version.
    """
    walk = _Walk()
    fingerprint = walk.fingerprint(function)
    registered = cloudpickle.list_registry_pickle_by_value()
    # A module that holds what cannot be pickled, such as a lock, can only travel by its name.
    with suppress(Exception), ExitStack() as stack:
        for name in walk.modules - registered - {"__main__"}:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return fingerprint, _pickle(function)
    return fingerprint, _pickle(function)


def fingerprint_of_own_code(value: Any) -> list[str]:
    """Return the fingerprint of the user's own code within a value, if there is any.

    The data that the code names does not count, since a model may keep a cache or a log there.
    """
    walk = _Walk(follows_data=False)
    fingerprint = walk.fingerprint(value)
    return [fingerprint] if walk.modules else []


def _pickle(function: Callable[..., Any]) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(function)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the user's cached helpers by value too. Python would send only their names."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED_FUNCTION) and not _name_in_library(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def unpickle(pickled: bytes) -> Any:
    """Return a private copy of a function that `fingerprint_and_pickle` pickled."""
    return _Unpickler(io.BytesIO(pickled)).load()


class _Unpickler(pickle.Unpickler):
    """Makes new classes. In the user's process, cloudpickle would overwrite the user's own."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name.startswith("_make_skeleton_"):
            # The last argument but one is the identifier by which it would look the class up.
            return lambda *arguments: found(*arguments[:-2], None, arguments[-1])
        return found


class _Walk:
    """Describes a value, and all that it refers to, in a way that is the same in every process."""

    def __init__(self, follows_data: bool = True) -> None:
        self._follows_data = follows_data
        self.modules: set[str] = set()  # the user's own, which were met on the way
        self._open: list[int] = []  # the identities of the values that are being described
        self._definitions: dict[object, str] = {}
        self._namespaces: list[ModuleType] = []  # the user's modules that were met as values
        self._names: set[str] = set()  # of the globals and attributes in all code that was met

    def fingerprint(self, function: Callable[..., Any]) -> str:
        """Describe a function, and those attributes of the user's modules that any code names.

        Modules come last, since one function may pass a module to another that looks into it.
        """
        own = self.describe(function)
        attributes: dict[tuple[int, str], str] = {}
        while True:
            missing = [
                (number, name)
                for number, module in enumerate(self._namespaces)
                for name in sorted(self._names & vars(module).keys())
                if (number, name) not in attributes
            ]
            if not missing:
                return self.describe([own, attributes]) if attributes else own
            for number, name in missing:
                attribute = self._followed(vars(self._namespaces[number])[name])
                attributes[number, name] = self.describe(attribute)

    def describe(self, value: Any) -> str:
        """Return a short text for a value."""
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) in self._open:
            return f"cycle {self._open[::-1].index(id(value))}"
        is_definition = isinstance(value, FunctionType | type)
        if is_definition and value in self._definitions:
            return self._definitions[value]
        self._open.append(id(value))
        digest = hashlib.sha256(repr(self._parts(value)).encode()).hexdigest()
        self._open.pop()
        if is_definition:
            self._definitions[value] = digest
        return digest

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *map(self.describe, value)]
        if isinstance(value, set | frozenset):  # whose order differs between processes
            return ["set", *sorted(map(self.describe, value))]
        if kind in (dict, MappingProxyType):
            return ["dict", *map(self.describe, value.items())]
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, CodeType):
            return self._code(value)
        library_name = _name_in_library(value)
        if library_name:
            return [library_name]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        return [self.describe(kind), self.describe(_state(value))]

    def _is_users(self, module_name: str | None) -> bool:
        """Tell whether a module is the user's own, and remember it if so."""
        if _is_library(module_name):
            return False
        if module_name in sys.modules:
            self.modules.add(module_name)
        return True

    def _followed(self, value: Any) -> Any:
        """Return a value that code names, or `None` if it is data that does not count."""
        is_code = callable(value) or isinstance(value, _OTHER_CODE)
        return value if is_code or self._follows_data else None

    def _module(self, module: ModuleType) -> list[Any]:
        if not self._is_users(module.__name__):
            return ["module", module.__name__]
        if module not in self._namespaces:
            self._namespaces.append(module)
        return ["module", self._namespaces.index(module)]

    def _function(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        instructions = list(_nested_instructions(code))
        self._names |= {step.argval for step in instructions if step.opcode in dis.hasname}
        used = {}
        if self._is_users(function.__globals__.get("__name__")):
            for step in instructions:
                name = step.argval
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                    used[name] = self._followed(function.__globals__[name])
                elif step.opname == "IMPORT_NAME":
                    used[f"import {name}"] = _import_if_users(name)
        self._is_users(function.__module__)  # a library's wrapper takes the module of what it wraps
        closure = [self._contents(cell) for cell in function.__closure__ or ()]
        defaults = [function.__defaults__, function.__kwdefaults__]
        return ["function", self.describe([code, defaults, closure, used, vars(function)])]

    def _contents(self, cell: CellType) -> list[Any]:
        try:
            return [self._followed(cell.cell_contents)]
        except ValueError:  # the variable has no value yet
            return []

    def _code(self, code: CodeType) -> list[Any]:
        bytecode: Any = dis.Bytecode(code)
        steps: list[tuple[str, Any, bool]] = []
        positions = {}  # of each byte offset, among the steps that count
        for step in bytecode:
            positions[step.offset] = len(steps)
            if step.opname in _IDLE_INSTRUCTIONS:
                continue
            opnames = _SAME_INSTRUCTIONS.get(step.opname, [step.opname])
            if step.opcode in dis.hasconst:
                arguments = [self.describe(code.co_consts[step.arg])]
            elif step.opcode in _NAMING_OPCODES or step.opcode in _JUMPING_OPCODES:
                arguments = step.argval if len(opnames) > 1 else [step.argval]
            else:
                arguments = [step.arg]
            is_jump = step.opcode in _JUMPING_OPCODES
            steps += [(*pair, is_jump) for pair in zip(opnames, arguments, strict=True)]

        body = [(name, positions[arg] if is_jump else arg) for name, arg, is_jump in steps]
        handlers = [
            [positions.get(offset) for offset in (entry.start, entry.end, entry.target)]
            for entry in bytecode.exception_entries
        ]
        return ["code", code.co_argcount, code.co_kwonlyargcount, code.co_varnames, body, handlers]

    def _class(self, cls: type) -> list[Any]:
        if not self._is_users(cls.__module__):
            return [cls.__module__, cls.__qualname__]
        # Python keeps its own notes, such as the class's line, under names with two underscores.
        members = {
            name: self._followed(member)
            for name, member in sorted(vars(cls).items())
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return ["class", self.describe([cls.__bases__, members])]


def _state(value: Any) -> Any:
    """Return the plain values that make up an object."""
    if type(value) is np.ndarray:
        if value.dtype.kind in "OT":
            return value.tolist()
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, pd.DataFrame):
        return [value.columns, [column for _, column in value.items()]]
    if isinstance(value, pd.Series):
        return [value.name, value.index, str(value.dtype), value.to_numpy()]
    if isinstance(value, pd.Index):
        return [list(value.names), value.to_numpy()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return value.func
    if isinstance(value, partial):  # which `update_wrapper` may have given a `__wrapped__`
        return [value.func, value.args, value.keywords]
    if _is_library(type(value).__module__) and hasattr(value, "__wrapped__"):
        # A cache or a compiler around a function fills up with use, and gives the same results.
        return value.__wrapped__
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # such as a lock or an open file, which count by their type
        return None
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _nested_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of a function, and of those that it defines."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_instructions(constant)


def _name_in_library(value: Any) -> str | None:
    """Return the name under which a library offers this very function or class, if it does."""
    if not callable(value):
        return None
    module_name = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None)
    if not isinstance(name, str) or not _is_library(module_name):
        return None
    found = sys.modules[str(module_name)]
    for part in name.split("."):
        found = getattr(found, part, None)  # type: ignore[assignment]
    return f"{module_name}.{name}" if found is value else None


def _is_library(module_name: str | None) -> bool:
    """Tell whether a module is Python's, distroc's, or that of an installed package."""
    if module_name == "__main__" or module_name not in sys.modules:
        return False
    spec = getattr(sys.modules[module_name], "__spec__", None)
    return spec is not None and _is_installed(spec)


def _is_installed(spec: Any) -> bool:
    if spec.origin in ("built-in", "frozen"):
        return True
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return bool(_INSTALLED & set(path.parts)) or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def _import_if_users(name: str) -> list[ModuleType]:
    """Return the user's modules that an import within a function reaches, the package first."""
    package = name.partition(".")[0]
    with suppress(ImportError, ValueError):  # the function itself will report it
        spec = importlib.util.find_spec(package)
        if spec is not None and not _is_installed(spec):
            return [importlib.import_module(package), importlib.import_module(name)]
    return []
