"""Imports an agent from sources that were read beforehand, so that one worker can run several versions of it.

Python keeps one module for each name, for good. Here each version has its own modules, and they are put into
`sys.modules` whenever that version imports one, even from inside a function, long after the file was edited.
"""

import builtins
import pkgutil
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from trials.formats.agents.agent_code import Code, is_users_own

_importing = threading.RLock()
# For each top-level name, this is the version whose modules are now in `sys.modules`.
_in_place: dict[str, "CodeVersion"] = {}
# An agent found these modules by changing sys.path. No version holds them, so each new version imports them again.
_strays: set[str] = set()


class CodeVersion:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._set_aside: dict[str, dict[str, ModuleType]] = {}
        self._was_used = False

    def resolve(self, class_path: str) -> Any:
        with _importing:
            if not self._was_used:
                self._was_used = True
                while _strays:
                    if (top := _strays.pop()) not in _in_place:
                        _take_out(top)
            self._put_in_place()
            return pkgutil.resolve_name(class_path)

    def _import(self, name: str, *args: Any, **kwargs: Any) -> ModuleType:
        level = args[3] if len(args) > 3 else kwargs.get("level", 0)
        if not level and (top := name.partition(".")[0]) not in self.code.roots:
            is_new = top not in sys.modules
            module = builtins.__import__(name, *args, **kwargs)
            if is_new and (spec := getattr(sys.modules.get(top), "__spec__", None)) and is_users_own(spec):
                _strays.add(top)
            return module
        with _importing:
            self._put_in_place()
            return builtins.__import__(name, *args, **kwargs)

    def _put_in_place(self) -> None:
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        for top in self.code.roots:
            if (other := _in_place.get(top)) is not self:
                taken_out = _take_out(top)
                if other:
                    other._set_aside[top] = taken_out
                sys.modules.update(self._set_aside.pop(top, {}))
                _in_place[top] = self


def _take_out(top: str) -> dict[str, ModuleType]:
    """Remove a package from `sys.modules`. Compiled extensions stay, because most cannot be loaded twice."""
    names = [name for name in list(sys.modules) if name.partition(".")[0] == top]
    return {
        name: sys.modules.pop(name)
        for name in names
        if not isinstance(getattr(sys.modules[name], "__loader__", None), ExtensionFileLoader)
    }


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        version = _in_place.get(name.partition(".")[0])
        if not version or name not in version.code.sources:
            return None
        return spec_from_file_location(name, version.code.sources[name][0], loader=_Loader(name, version))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, version: CodeVersion) -> None:
        path, self._source = version.code.sources[name]
        self._builtins = version.builtins
        super().__init__(name, str(path))

    def get_code(self, fullname: str) -> CodeType:
        """Ignore .pyc files, because Python misses an edit that keeps the size and falls in the same second."""
        return self.source_to_code(self._source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
