"""Rewriting a function's statements.

The blocks of `if`, `while` and `for` become inner functions, which a hook runs once, many times,
or in a trace of their own. The variables that they assign are therefore cells, which the hook can
read and set. `return`, `break` and `continue` set a flag in the function's `Flow`, and the
statements after them run only while it is clear.
"""

import ast
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

from .. import _core
from . import patterns, source
from .expressions import LOAD, OPERATORS, STORE, Expressions, arguments
from .flow import BREAK, CONTINUE, RETURN
from .names import always_leaves, doubtful, summary

Block = list[ast.stmt]

FLOW = "_ab_flow"


class Statements(Expressions):
    # Whether `return`, `break` and `continue` stay Python's own in the current block.
    is_native = True
    is_generator = False
    count = 0

    def fresh(self) -> str:
        self.count += 1
        return f"_ab_{self.count}"

    def do(self, value: ast.expr) -> ast.stmt:
        return ast.Expr(value, **self.at)

    def let(self, name: str, value: ast.expr) -> ast.stmt:
        return ast.Assign([self.name(name, STORE)], value, **self.at)

    def flow(self, method: str, *args: Any) -> ast.Call:
        call = self.hook(method, *args)
        call.func = ast.Attribute(self.name(FLOW), method, LOAD, **self.at)
        return call

    def define(self, name: str, body: Block, *parameters: str) -> ast.FunctionDef:
        signature = arguments(*parameters, **self.at)
        return ast.FunctionDef(name, signature, body, [], None, **self.at)

    def flagged(self, block: Block) -> Block:
        outer, self.is_native = self.is_native, False
        new = self.block(block)
        self.is_native = outer
        return new

    def part(self, out: Block, block: Block, target: ast.expr | None = None) -> Any:
        """Adds a block to `out` as a function, which binds `target` to its argument."""
        if not block:
            return None
        at, name = self.at, self.fresh()
        bound = summary(*block, *([target] if target else [])).bound & self.local_names
        body: Block = [ast.Nonlocal([*bound, patterns.SUBJECT], **at)]
        if target:
            body += self.assign(target, self.name("_ab_item"))
        body += self.flagged(block)
        self.at = at
        out.append(self.define(name, body, *["_ab_item"] * bool(target)))
        return self.name(name)

    def block(self, block: Block) -> Block:
        out: Block = []
        for k, node in enumerate(block):
            rest = block[k + 1 :]
            if isinstance(node, ast.Match):
                return out + self.block(patterns.as_branches(node) + rest)
            at = self.locate(node)
            out.append(self.do(self.hook("at", _core.site_of(self.code.co_filename, node.lineno))))
            is_compound = isinstance(node, ast.If | ast.For | ast.While | ast.Try | ast.With)
            exits = summary(node).exits if is_compound else 0
            if isinstance(node, ast.If) and rest and exits and not self.is_generator:
                # What follows belongs to the arm that goes on, and then needs no flag.
                if always_leaves(node.body):
                    node, rest = ast.If(node.test, node.body, node.orelse + rest, **at), []
                elif always_leaves(node.orelse):
                    node, rest = ast.If(node.test, node.body + rest, node.orelse, **at), []
            handler = getattr(self, "on_" + type(node).__name__, None)
            if handler is None:
                out.append(self.do(self.refuse(node)))
            else:
                out += handler(node)
            self.at = at
            if not rest or isinstance(node, ast.Return | ast.Break | ast.Continue):
                break
            if exits and rest and not (self.is_generator and self.is_native):
                out.append(self.do(self.flow("proceed", self.part(out, rest))))
                break
        return out or [ast.Pass(**self.at)]

    def stays_native(self, node: ast.stmt) -> bool:
        """Whether a statement of a generator cannot be moved into a function."""
        if not (self.is_generator and self.is_native):
            return False
        found = summary(node)
        return found.yields or bool(found.exits)

    def on_If(self, node: ast.If) -> Block:
        test = self.condition(node.test)
        match node:
            case ast.If(body=[ast.Expr(ast.Yield(value))], orelse=[]) if value and self.is_native:
                items = self.hook("filtered", test, self.deferred(value))
                return [self.do(ast.YieldFrom(items, **self.at))]
        if self.stays_native(node):
            test, at = self.hook("decide", test), self.at
            return [ast.If(test, self.block(node.body), self.block(node.orelse), **at)]
        out: Block = []
        arms = self.part(out, node.body), self.part(out, node.orelse)
        return [*out, self.do(self.hook("if_", self.name(FLOW), test, *arms))]

    def on_While(self, node: ast.While) -> Block:
        test = self.condition(node.test)
        if self.stays_native(node):
            test, at = self.hook("decide", test), self.at
            return [ast.While(test, self.block(node.body), self.block(node.orelse), **at)]
        site = self.hook("at", _core.site_of(self.code.co_filename, node.lineno))
        out: Block = [
            self.define(name := self.fresh(), [self.do(site), ast.Return(test, **self.at)])
        ]
        parts = self.name(name), self.part(out, node.body), self.part(out, node.orelse)
        exits = summary(*node.body).exits
        return [*out, self.do(self.hook("while_", self.name(FLOW), *parts, exits))]

    def on_For(self, node: ast.For) -> Block:
        if self.stays_native(node):
            items, at = self.hook("iterate", self.expr(node.iter)), self.at
            target, start = (
                self.name("_ab_item", STORE),
                self.assign(node.target, self.name("_ab_item")),
            )
            return [
                ast.For(target, items, start + self.block(node.body), self.block(node.orelse), **at)
            ]
        out: Block = []
        parts = (
            self.iterable(node.iter),
            self.part(out, node.body, node.target),
            self.part(out, node.orelse),
        )
        exits = summary(*node.body).exits
        return [*out, self.do(self.hook("for_", self.name(FLOW), *parts, exits))]

    def on_Return(self, node: ast.Return) -> Block:
        if self.is_native:
            return [ast.Return(self.expr(node.value), **self.at)]
        return [self.do(self.flow("leave", RETURN, self.expr(node.value)))]

    def on_Break(self, node: ast.Break) -> Block:
        return [node if self.is_native else self.do(self.flow("leave", BREAK))]

    def on_Continue(self, node: ast.Continue) -> Block:
        return [node if self.is_native else self.do(self.flow("leave", CONTINUE))]

    def inner(self, block: Block) -> Block:
        """A block of `try` or `with`, which stays where it is."""
        at, new = self.at, self.block(block) if self.is_generator else self.flagged(block)
        self.at = at
        return new

    def protected(self, node: ast.stmt, rewrite: Callable[[int | None], Block]) -> Block:
        """A `try` or a `with` as a function, which can be traced once for each way through it."""
        if self.stays_native(node):
            return rewrite(None)
        at, name, outer = self.at, self.fresh(), self.is_native
        site = _core.site_of(self.code.co_filename, node.lineno, None, self.count)
        bound = summary(node).bound & self.local_names
        self.is_native = False
        body = [ast.Nonlocal([*bound, patterns.SUBJECT], **at), *rewrite(site)]
        self.is_native, self.at = outer, at
        run = self.hook("protected", self.name(FLOW), site, self.name(name))
        return [self.define(name, body), self.do(run)]

    def covered(self, site: int | None, classes: ast.expr, block: Block) -> Block:
        body = self.inner(block)
        watch = self.hook("catching", site, self.thunk(classes))
        return [ast.With([ast.withitem(watch)], body, **self.at)]

    def on_Try(self, node: ast.Try) -> Block:
        if summary(*node.finalbody).exits:
            return [self.do(self.hook("unsupported", "a `finally` that returns or breaks"))]
        return self.protected(node, partial(self.final if node.finalbody else self.handled, node))

    def final(self, node: ast.Try, site: int | None) -> Block:
        at = self.at
        block: Block = [ast.Try(node.body, node.handlers, node.orelse, [], **at)]
        everything = ast.Tuple([ast.Constant(None, **at)], LOAD, **at)
        body = self.covered(site, everything, block if node.handlers else node.body)
        last = ast.With([ast.withitem(self.flow("cleared"))], self.inner(node.finalbody), **at)
        return [ast.Try(body, [], [], [last], **at)]

    def handled(self, node: ast.Try, site: int | None) -> Block:
        at, handlers = self.at, []
        classes = [self.expr(each.type) or ast.Constant(None, **at) for each in node.handlers]
        body = self.covered(site, ast.Tuple(classes, LOAD, **at), node.body)
        for each in node.handlers:
            start = [self.do(self.hook("caught", self.name(FLOW)))]
            kind, lines = self.expr(each.type), start + self.inner(each.body)
            handlers.append(ast.ExceptHandler(kind, each.name, lines, **at))
        orelse: Block = []
        if summary(*node.body).exits and node.orelse and not self.stays_native(node):
            orelse.append(self.do(self.flow("proceed", self.part(orelse, node.orelse))))
        elif node.orelse:
            orelse = self.inner(node.orelse)
        return [ast.Try(body, handlers, orelse, [], **at)]

    def on_With(self, node: ast.With) -> Block:
        at, (item, *others) = self.at, node.items

        def rewrite(site: int | None) -> Block:
            manager, name = self.fresh(), self.fresh()
            start = self.let(manager, self.hook("managed", self.expr(item.context_expr)))
            body = self.assign(item.optional_vars, self.name(name)) if item.optional_vars else []
            block: Block = [ast.With(others, node.body, **at)] if others else node.body
            body += self.covered(site, self.hook("exits_on", self.name(manager)), block)
            entry = ast.withitem(self.name(manager), self.name(name, STORE))
            return [start, ast.With([entry], body, **at)]

        return self.protected(node, rewrite)

    def on_Raise(self, node: ast.Raise) -> Block:
        error = node.exc and self.hook("raised", self.expr(node.exc))
        return [ast.Raise(error, self.expr(node.cause), **self.at)]

    def on_Assert(self, node: ast.Assert) -> Block:
        message = node.msg and self.deferred(node.msg)
        return [self.do(self.hook("assert_", self.condition(node.test), message))] * __debug__

    def assign(self, target: ast.expr, value: ast.expr) -> Block:
        """`value` is a rewritten expression, and is evaluated before the target's parts."""
        match target:
            case ast.Name(name) if name in self.local_names:
                return [self.let(name, value)]
            case ast.Name(name):
                return [self.do(self.hook("store", self.mangled(name), value))]
            case ast.Attribute(owner, name):
                return [
                    self.do(self.hook("set_attribute", value, self.expr(owner), self.mangled(name)))
                ]
            case ast.Subscript(owner, key):
                return [self.do(self.hook("set_item", value, self.expr(owner), self.expr(key)))]
        assert isinstance(target, ast.Tuple | ast.List)
        shape = tuple(... if isinstance(each, ast.Starred) else None for each in target.elts)
        names: list[ast.expr] = []
        rest: Block = []
        is_plain = all(isinstance(x, ast.Name) and x.id in self.local_names for x in target.elts)
        for each in target.elts:
            if is_plain:
                names.append(each)
                continue
            own: ast.expr = self.name(name := self.fresh(), STORE)
            if isinstance(each, ast.Starred):
                names.append(ast.Starred(own, STORE, **self.at))
                rest += self.assign(each.value, self.hook("new", self.name(name)))
            else:
                names.append(own)
                rest += self.assign(each, self.name(name))
        parts = self.hook("unpacked", value, shape)
        return [ast.Assign([ast.Tuple(names, STORE, **self.at)], parts, **self.at), *rest]

    def on_Assign(self, node: ast.Assign) -> Block:
        if len(node.targets) == 1:
            return self.assign(node.targets[0], self.expr(node.value))
        out = [self.let(name := self.fresh(), self.expr(node.value))]
        return out + [new for each in node.targets for new in self.assign(each, self.name(name))]

    def on_AnnAssign(self, node: ast.AnnAssign) -> Block:
        return self.assign(node.target, self.expr(node.value)) if node.value else []

    def on_AugAssign(self, node: ast.AugAssign) -> Block:
        out, target = [], node.target

        def kept(part: ast.expr) -> ast.expr:
            out.append(self.let(name := self.fresh(), self.expr(part)))
            self.local_names.add(name)
            return self.name(name)

        current: ast.expr
        if isinstance(target, ast.Attribute):
            current = ast.Attribute(kept(target.value), target.attr, LOAD, **self.at)
        elif isinstance(target, ast.Subscript):
            current = ast.Subscript(kept(target.value), kept(target.slice), LOAD, **self.at)
        else:
            current = self.name(target.id)
        name = "on_i" + OPERATORS[type(node.op)]
        return out + self.assign(
            current, self.hook(name, self.expr(current), self.expr(node.value))
        )

    def on_Delete(self, node: ast.Delete) -> Block:
        out: Block = []
        for target in node.targets:
            if isinstance(target, ast.Tuple | ast.List):
                out += self.on_Delete(ast.Delete(target.elts))
            elif isinstance(target, ast.Name) and target.id in self.local_names:
                out.append(ast.Delete([target], **self.at))
            else:
                out += self.assign(target, self.hook("unbound"))
        return out

    def on_Expr(self, node: ast.Expr) -> Block:
        return [self.do(self.expr(node.value))]

    def header(self, node: ast.FunctionDef) -> ast.FunctionDef:
        """A `def` whose defaults and decorators are rewritten. Its body is, when it is called."""
        for each in ast.walk(node.args):
            if isinstance(each, ast.arg):
                each.annotation = None
        # The decorators keep their lines, since the first of them is where the function starts.
        decorators = [self.hook("callee", self.expr(each)) for each in node.decorator_list]
        decorators = [*map(ast.copy_location, decorators, node.decorator_list)]
        changed: Any = {
            "args": self.signature(node.args),
            "decorator_list": decorators,
            "returns": None,
        }
        return ast.FunctionDef(**vars(node) | changed)

    def defined(self, node: ast.FunctionDef | ast.ClassDef) -> Block:
        if node.name not in self.local_names:
            return [self.do(self.hook("unsupported", "a definition of a global or nonlocal name"))]
        return [node, self.do(self.hook("new", self.name(node.name)))]

    def on_FunctionDef(self, node: ast.FunctionDef) -> Block:
        return self.defined(self.header(node))

    def on_ClassDef(self, node: ast.ClassDef) -> Block:
        node.bases = self.each(node.bases)
        node.decorator_list = [self.hook("callee", self.expr(x)) for x in node.decorator_list]
        outer, body = self.local_names, list[ast.stmt]()
        for each in node.body:
            match each:
                case ast.FunctionDef():
                    body.append(self.header(each))
                case (
                    ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name()) | ast.Expr(ast.Constant())
                ):
                    vars(each)["value"] = self.expr(each.value)
                    body.append(each)
                case _ if not isinstance(each, ast.Pass):
                    body.append(self.do(self.hook("unsupported", "this statement of a class")))
            # A field without a value binds nothing.
            is_bound = getattr(each, "value", True) is not None
            self.local_names = self.local_names | (summary(each).bound if is_bound else set())
        self.local_names, node.body = outer, body or node.body
        if node.keywords:
            return [self.do(self.hook("unsupported", "a class with keywords"))]
        return self.defined(node)

    def on_Import(self, node: ast.Import) -> Block:
        if not summary(node).bound <= self.local_names:
            return [self.do(self.hook("unsupported", "an `import` of a global name"))]
        return [node]

    def on_ImportFrom(self, node: ast.ImportFrom) -> Block:
        out: Block = []
        for each in node.names:
            value = self.hook("imported", node.module or "", node.level, each.name)
            out += self.assign(self.name(each.asname or each.name), value)
        return out

    def on_Pass(self, node: ast.stmt) -> Block:
        return []

    on_Global = on_Nonlocal = on_Pass


def rewritten(node: source.Definition, code: CodeType) -> CodeType:
    """The code of a function whose operations call the hooks of its free variable `_ab`."""
    given = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
    is_lambda = isinstance(node, ast.Lambda)
    body: Any = [ast.copy_location(ast.Return(node.body), node.body)] if is_lambda else node.body  # type: ignore[arg-type]
    found = summary(*body)
    local_names = (found.bound | {*given, patterns.SUBJECT}) - found.declared
    receiver = code.co_varnames[0] if code.co_argcount and "__class__" in code.co_freevars else None
    new = Statements(code, local_names | {"_ab"}, receiver)
    new.doubtful = doubtful(body, given)
    new.is_generator, at = found.yields, new.locate(node)
    if not found.yields and not always_leaves(body):
        end = at | {"lineno": at["end_lineno"], "col_offset": 0}
        body = [*body, ast.Return(None, **end)]
    lines = new.block(body)
    new.at = at

    # Python makes a name local where it is assigned, and some are assigned in inner functions
    # alone.
    names: list[ast.expr] = [new.name(name, STORE) for name in local_names]
    start: Block = [
        ast.If(ast.Constant(0, **at), [ast.Assign(names, new.name("_ab"), **at)], [], **at)
    ]
    shared = [new.name(name) for name in code.co_cellvars if name in local_names]
    if shared:
        start.append(new.do(new.hook("own", new.thunk(ast.Tuple([*shared], LOAD, **at)))))
    packed = [new.name(each.arg) for each in [node.args.kwarg] if each]
    start += [new.do(new.hook("new", each)) for each in packed]
    if not all(isinstance(each, ast.Assign | ast.Return | ast.Expr) for each in body):
        start.append(new.let(FLOW, new.hook("Flow", not (shared or found.unwinds))))
        lines += [] if found.yields else [ast.Return(new.flow("returned"), **at)]
    if not found.yields:
        # The caller's statement goes on at its own line.
        start.append(new.let("_ab_site", new.hook("at", 0)))
        lines = [ast.Try(lines, [], [], [new.do(new.hook("at", new.name("_ab_site")))], **at)]
    elif found.unwinds or found.has_with:
        lines = [ast.With([ast.withitem(new.hook("unwinding"))], lines, **at)]
    function = ast.FunctionDef("_ab_function", node.args, start + lines, [], None, **at)
    return _named(source.compiled(function, code, [*code.co_freevars, "_ab"], []), code)


def _named(code: CodeType, like: CodeType) -> CodeType:
    """`code` and its blocks under the user's name for the function, as tracebacks show it."""
    if not code.co_name.startswith("_ab_"):
        own = code.co_qualname.rpartition("_ab_")[2].partition(".")[2]
        name, qualified = code.co_name, f"{like.co_qualname}.{own}"
    else:
        name, qualified = like.co_name, like.co_qualname
    constants = (_named(x, like) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_name=name, co_qualname=qualified, co_consts=tuple(constants))
