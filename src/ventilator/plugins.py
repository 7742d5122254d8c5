"""Users' files of features, backbones and heads. Only a file that the user names is ever executed."""

import linecache
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ventilator.errors import UserError

PREFIX = "ventilator_plugin_"
LOADED: dict[str, "Plugin"] = {}  # by module name


@dataclass(frozen=True)
class Plugin:
    """Carries its text, so that a worker on any machine runs what the command read."""

    path: Path
    text: str

    @property
    def module(self) -> str:
        return name_module(self.path)

    def load(self) -> None:
        if LOADED.get(self.module) == self:
            return
        try:
            code = compile(self.text, self.path, "exec")
        except (SyntaxError, ValueError) as error:
            raise UserError(f"--plugin {self.path} is not valid Python: {error}.") from None
        linecache.cache[str(self.path)] = (len(self.text), None, self.text.splitlines(True), str(self.path))
        module = sys.modules[self.module] = ModuleType(self.module)
        module.__file__ = str(self.path)
        exec(code, vars(module))
        LOADED[self.module] = self


def name_module(path: Path) -> str:
    return PREFIX + re.sub(r"\W", "_", path.stem)


def read_plugin(path: Path) -> Plugin:
    return Plugin(path.resolve(), path.read_text("utf-8-sig", errors="replace"))


def load_plugins(paths: Iterable[Path]) -> tuple[Plugin, ...]:
    plugins = tuple(dict.fromkeys(map(read_plugin, paths)))
    if len({plugin.module for plugin in plugins}) < len(plugins):
        raise UserError("Two --plugin files have the same name. Rename one.")
    for plugin in plugins:
        plugin.load()
    return plugins
