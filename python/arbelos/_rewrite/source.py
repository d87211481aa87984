"""Finding the syntax tree of a live function.

A tree is used only if compiling it gives the function's own instructions. So a file that has been
edited since it was imported is never taken for the code that is running.
"""

import ast
import dis
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

# What the compiler emits differently for a function on its own, or beside pytest's assertions.
_INCIDENTAL = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN", "COPY_FREE_VARS"}
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_CHECK": "LOAD_FAST"}


def nested(code: CodeType) -> Iterator[CodeType]:
    """The functions and comprehensions that are defined in `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested(constant)


def class_of(code: CodeType) -> str | None:
    """The innermost class around a function, whose name its private names are mangled with."""
    parts = code.co_qualname.split(".")
    pairs = zip(parts, parts[1:], strict=False)
    classes = [name for name, after in pairs if "<locals>" not in (name, after) and name[0] != "<"]
    return classes[-1] if classes else None


def compiled(node: Definition, like: CodeType, free: list[str], modules: list[str]) -> CodeType:
    """`node` compiled in surroundings like those of `like`, with these free variables."""
    imports = "".join(f"import {name}\n" for name in modules)
    owner = class_of(like)
    inner = f"class {owner}: 0" if owner else "0"
    if owner and owner not in free:
        # A method that names its class finds it among its globals.
        inner = f"global {owner}\n {inner}"
    module: Any = ast.parse(f"{imports}def _ab_outer({', '.join(free)}):\n {inner}")
    scope = module.body[-1].body[-1] if owner else module.body[-1]
    if isinstance(node, ast.Lambda):
        scope.body = [ast.copy_location(ast.Expr(node), node)]
    else:
        # Its own name is one of the function's globals, unless it is among the free variables.
        is_global = node.name not in free and not owner
        scope.body = [ast.copy_location(ast.Global([node.name]), node)] * is_global + [node]
    code = compile(module, like.co_filename, "exec", dont_inherit=True)
    for _ in range(3 if owner else 2):
        code = [each for each in code.co_consts if isinstance(each, CodeType)][-1]
    return code


def _instructions(code: CodeType, asserts: set[int]) -> Any:
    def describe(each: dis.Instruction) -> Any:
        value = None if each.opcode in dis.hasjrel else each.argval
        value = _instructions(value, asserts) if isinstance(value, CodeType) else value
        value = sorted(map(repr, value)) if isinstance(value, frozenset) else value
        return _SYNONYMS.get(each.opname, each.opname), repr(value)

    all_ = [each for each in dis.get_instructions(code) if each.opname not in _INCIDENTAL]
    if not asserts:
        return [*map(describe, all_)]
    # An assertion changes the jumps around it, and which returns are written out twice.
    return sorted(
        {
            (each.positions.lineno, *describe(each))
            for each in all_
            if each.positions and each.positions.lineno and each.positions.lineno not in asserts
            if each.opcode not in dis.hasjrel and not _is_bookkeeping(each)
        }
    )


def _is_bookkeeping(each: dis.Instruction) -> bool:
    if each.opname == "LOAD_CONST":
        return each.argval is None
    return not each.opname.startswith(("LOAD", "STORE", "BINARY", "COMPARE", "UNARY", "IS", "CONT"))


def _is_identical(a: CodeType, b: CodeType) -> bool:
    def parts(code: CodeType) -> Any:
        constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
        return code.co_code, code.co_names, code.co_varnames, code.co_freevars, repr(constants)

    return [*map(parts, [a, *nested(a)])] == [*map(parts, [b, *nested(b)])]


def _is_source(node: Definition, func: FunctionType) -> bool:
    code, scope = func.__code__, func.__globals__
    names = {name for each in [code, *nested(code)] for name in each.co_names}
    names = {*filter(str.isidentifier, names)}
    modules = [name for name in names if isinstance(dict.get(scope, name), ModuleType)]
    try:
        found = compiled(node, code, [*code.co_freevars], modules)
    except SyntaxError:
        return False
    if _is_identical(found, code):
        return True
    spans = (each for each in ast.walk(node) if isinstance(each, ast.Assert))
    asserts = {line for each in spans for line in range(each.lineno, (each.end_lineno or 0) + 1)}
    count = code.co_argcount + code.co_kwonlyargcount
    return found.co_varnames[:count] == code.co_varnames[:count] and (
        _instructions(found, asserts) == _instructions(code, asserts)
    )


def _texts(code: CodeType, lines: list[str]) -> Iterator[str]:
    """The function's own lines at their places, which are quick to parse, and then the file."""
    first = code.co_firstlineno - 1
    ends = [end or 0 for each in [code, *nested(code)] for _, end, _, _ in each.co_positions()]
    if own := "".join(lines[first : max(ends)]):
        is_indented = own[0].isspace() and first > 0
        yield "\n" * (first - is_indented) + "if 1:\n" * is_indented + own
    yield "".join(lines)


def _candidates(code: CodeType, lines: list[str]) -> Iterator[Definition]:
    for text in _texts(code, lines):
        try:
            module = ast.parse(text)
        except (SyntaxError, ValueError):
            continue
        for node in ast.walk(module):
            if isinstance(node, ast.Lambda):
                if code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
                    yield node
            elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                starts: list[ast.expr | ast.stmt] = [*node.decorator_list, node]
                if starts[0].lineno == code.co_firstlineno:
                    yield node


def definition(func: FunctionType) -> Definition | None:
    """The function's tree, without what is evaluated where it is defined. `None` if it has none."""
    code, scope = func.__code__, func.__globals__
    # Code that was pickled by value has lost the name of its file, but its globals have not.
    for attempt, path in enumerate(
        [code.co_filename, code.co_filename, dict.get(scope, "__file__")]
    ):
        if attempt == 1:
            linecache.checkcache(path)
        for node in _candidates(code, linecache.getlines(str(path), scope)):
            node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
            for each in ast.walk(node.args):
                if isinstance(each, ast.arg):
                    each.annotation = None
            if isinstance(node, ast.FunctionDef):
                vars(node).update(decorator_list=[], returns=None, type_params=[])
            if _is_source(node, func):
                return node
    return None
