"""Fingerprints of the source code that some definitions reach.

They follow names from definition to definition, and look at the syntax alone. So comments, docstrings, annotations,
formatting, code that is not reached and the machine all leave them as they are.
"""

import ast
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from ventilator.files import digest_parts
from ventilator.plugins import LOADED, PREFIX

Fingerprint = dict[str, str]  # a digest for each file
PACKAGE = Path(__file__).parent
COMPUTING = (
    "data",
    "recovery",
    "simulation",
    "models",
    "training",
    "pipeline",
    "extend.py",
)  # the rest keeps the books
PASSIVE_FIELDS = ("annotation", "returns", "type_comment", "kind", "ctx")
ALWAYS = ""  # stands for a module's statements that define no name
PARSING = threading.Lock()  # Python 3.11 cannot parse in two threads at once


@dataclass
class _Module:
    definitions: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, str] = field(default_factory=dict)  # the full name behind each imported one
    starred: list[str] = field(default_factory=list)  # modules from which it imports everything


@cache
def read_package() -> dict[str, str]:
    """Each file's text, read once: an edit made while a command runs does not change the code that it is running."""
    paths = sorted(PACKAGE.rglob("[!.]*.py"))
    return {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8", errors="replace") for path in paths}


def fingerprint(
    *names: str, skip: tuple[str, ...] = (), plugins: Mapping[str, str] | None = None, shallow: tuple[str, ...] = ()
) -> Fingerprint:
    """For full names such as "ventilator.models.bilstm.BiLstm". `plugins` has texts by module name.

    `shallow` names count too, but not what they use.
    """
    texts = {module: plugin.text for module, plugin in LOADED.items()} | dict(plugins or {})
    with PARSING:
        return dict(_fingerprint(names, skip, tuple(texts.items()), shallow))


def list_changes(then: Fingerprint, now: Fingerprint) -> list[str]:
    return sorted(file for file in then.keys() | now.keys() if then.get(file) != now.get(file))


@lru_cache(maxsize=256)
def _fingerprint(
    names: tuple[str, ...], skip: tuple[str, ...], plugins: tuple[tuple[str, str], ...], shallow: tuple[str, ...]
) -> Fingerprint:
    sources = {module: (f"plugin {module.removeprefix(PREFIX)}.py", text) for module, text in plugins}
    for file, text in read_package().items():
        if file.split("/")[0] in set(COMPUTING) - set(skip):
            sources["ventilator." + file.removesuffix(".py").replace("/", ".")] = (file, text)

    reached: dict[str, list[str]] = defaultdict(list)
    waiting = [*names, *shallow]
    seen = set()
    while waiting:
        full_name = waiting.pop()
        module_name, _, name = full_name.rpartition(".")
        if full_name in seen or module_name not in sources:
            continue
        seen.add(full_name)
        file, text = sources[module_name]
        parts, uses = _read_definition(text, module_name, name)
        reached[file] += parts
        if full_name not in shallow:
            waiting += uses
    return {file: digest_parts(*sorted(parts))[:8] for file, parts in sorted(reached.items()) if parts}


@cache
def _read_definition(text: str, module_name: str, name: str) -> tuple[list[str], list[str]]:
    """How a module spells what it binds to a name, and the full names that this uses."""
    module = _parse(text, module_name)
    statements = module.definitions.get(name, [])
    parts = [_spell(statement) for statement in statements]
    uses = [f"{module_name}.{ALWAYS}", *(use for each in statements for use in _list_uses(each, module_name, module))]
    if name in module.imports:
        return [*parts, f"{name} is {module.imports[name]}"], [*uses, module.imports[name]]
    if not statements and name != ALWAYS:
        uses += [f"{origin}.{name}" for origin in module.starred]
    return parts, uses


@cache
def _parse(text: str, module_name: str) -> _Module:
    module = _Module()
    try:
        tree = ast.parse(text)
    except SyntaxError:  # half-edited code is other code, and stored results must stay readable beside it
        return module
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            parents = module_name.split(".")[: -node.level] if node.level else []
            origin = ".".join(filter(None, [*parents, node.module]))
            module.imports |= {alias.asname or alias.name: f"{origin}.{alias.name}" for alias in node.names}
            if node.names[0].name == "*":
                module.starred.append(origin)
        elif isinstance(node, ast.Import):
            module.imports |= {alias.asname or alias.name: alias.name for alias in node.names}
    for statement in tree.body:
        if not isinstance(statement, ast.Import | ast.ImportFrom) and not _is_text(statement):
            for name in _list_defined(statement) or [ALWAYS]:
                module.definitions[name].append(statement)
    return module


def _list_defined(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    return [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _list_uses(statement: ast.stmt, module_name: str, module: _Module) -> Iterator[str]:
    """Annotations count here, since they name the classes whose methods are called."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield f"{module_name}.{node.id}"
        elif isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) in module.imports:
            yield f"{module.imports[owner]}.{node.attr}"


def _spell(node: object) -> str:
    """Unlike `ast.dump`, the same in every version of Python."""
    if isinstance(node, list):
        return "[" + ",".join(_spell(item) for item in node if not _is_text(item)) + "]"
    if not isinstance(node, ast.AST):
        return repr(node)
    parts = [(name, value) for name, value in ast.iter_fields(node) if name not in PASSIVE_FIELDS]
    spelt = [f"{name}={_spell(value)}" for name, value in parts if value is not None and value != []]
    return f"{type(node).__name__}({','.join(spelt)})"


def _is_text(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
