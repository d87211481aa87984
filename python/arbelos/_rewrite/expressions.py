"""Rewriting expressions, so that each operation is a call of a hook of `_ab`."""

import ast
from types import CodeType
from typing import Any

from .names import summary
from .source import class_of

LOAD, STORE = ast.Load(), ast.Store()

OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Is: "is", ast.IsNot: "is_not", ast.In: "in", ast.NotIn: "not_in",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not",
}  # fmt: skip
# The postfix code of `_core.Arithmetic` has an operator's position here, or `OPERAND`.
ARITHMETIC = [name for cls, name in OPERATORS.items() if issubclass(cls, ast.operator)]
OPERAND = b"\xff"
_CODES = {cls: bytes([ARITHMETIC.index(x)]) for cls, x in OPERATORS.items() if x in ARITHMETIC}


def arguments(*names: str, **at: Any) -> ast.arguments:
    return ast.arguments([], [ast.arg(name, **at) for name in names], None, [], [], None, [])


class Expressions:
    """Each method takes a node of the user's, and returns the node that replaces it."""

    def __init__(self, code: CodeType, local_names: set[str], receiver: str | None) -> None:
        self.code, self.local_names, self.receiver = code, local_names, receiver
        self.prefix = "_" + (class_of(code) or "").lstrip("_")
        # The place in the source that new nodes are given.
        self.at: dict[str, Any] = {}
        # The variables that some paths may leave unassigned.
        self.doubtful: set[str] = set()

    def locate(self, node: Any) -> dict[str, Any]:
        self.at = {
            "lineno": node.lineno,
            "col_offset": node.col_offset,
            "end_lineno": node.end_lineno,
            "end_col_offset": node.end_col_offset,
        }
        return self.at

    def mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and self.prefix != "_"
        return self.prefix + name if is_private else name

    def name(self, name: str, context: ast.expr_context = LOAD) -> ast.Name:
        return ast.Name(name, context, **self.at)

    def hook(self, name: str, *args: Any) -> ast.Call:
        """A call of a hook. Arguments that are not nodes are constants."""
        at = self.at
        given: list[Any] = [x if isinstance(x, ast.AST) else ast.Constant(x, **at) for x in args]
        return ast.Call(
            ast.Attribute(ast.Name("_ab", LOAD, **at), name, LOAD, **at), given, [], **at
        )

    def thunk(self, body: ast.expr) -> ast.Lambda:
        return ast.Lambda(arguments(), body, **self.at)

    def refuse(self, node: ast.AST) -> ast.Call:
        return self.hook("unsupported", type(node).__name__)

    def expr(self, node: Any, is_lazy: bool = False) -> Any:
        """With `is_lazy`, an outside list or dict is not read, since one entry is all that is
        used."""
        kind = type(node)
        if node is None or kind is ast.Constant:
            return node
        if kind is ast.Name and node.id in self.local_names:
            return self.hook("assigned", node) if node.id in self.doubtful else node
        outer = self.at
        self.locate(node)
        if kind is ast.Name:
            new = self.hook("load", self.mangled(node.id), is_lazy)
        elif kind is ast.Attribute:
            new = self.hook("attribute", self.expr(node.value), self.mangled(node.attr), is_lazy)
        elif kind is ast.Subscript:
            new = self.hook("item", self.expr(node.value, True), self.expr(node.slice), is_lazy)
        else:
            new = getattr(self, "on_" + kind.__name__, self.refuse)(node)
        self.at = outer
        return new

    def each(self, nodes: list[Any]) -> list[Any]:
        return [self.expr(node) for node in nodes]

    def postfix(self, node: ast.expr) -> tuple[bytes, list[ast.expr], bool]:
        """The code of an arithmetic expression, its operands, and whether those only read."""
        if type(node) is not ast.BinOp:
            new = self.expr(node)
            return OPERAND, [new], new is node
        code, operands, is_pure = self.postfix(node.left)
        right = self.postfix(node.right)
        if not right[2] and len(code) > 1:
            # Operands are evaluated before any operator, which a call among them could tell.
            code, operands = OPERAND, [self.hook("arithmetic", code, *operands)]
        return code + right[0] + _CODES[type(node.op)], operands + right[1], is_pure and right[2]

    def on_BinOp(self, node: ast.BinOp) -> ast.expr:
        code, operands, _ = self.postfix(node)
        return self.hook("arithmetic", code, *operands)

    def on_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.operand, ast.Constant):
            return node
        return self.hook("on_" + OPERATORS[type(node.op)], self.expr(node.operand))

    def deferred(self, node: ast.expr) -> ast.expr:
        """A function that evaluates an operand which may be skipped."""
        return self.refuse(node) if summary(node).yields else self.thunk(self.expr(node))

    def on_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        first, *rest = node.values
        name = "both" if isinstance(node.op, ast.And) else "either"
        return self.hook(name, self.expr(first), *map(self.deferred, rest))

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth is used, so that its operands need not be alike."""
        if not isinstance(node, ast.BoolOp):
            return self.hook("truth", self.expr(node))
        first, *rest = map(self.condition, node.values)
        name = "both" if isinstance(node.op, ast.And) else "either"
        return self.hook(name, first, *map(self.thunk, rest))

    def on_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = map(self.deferred, [node.body, node.orelse])
        return self.hook("choose", self.condition(node.test), *arms)

    def on_Compare(self, node: ast.Compare) -> ast.expr:
        names = tuple("on_" + OPERATORS[type(op)] for op in node.ops)
        left, (first, *rest) = self.expr(node.left), node.comparators
        if not rest:
            return self.hook(names[0], left, self.expr(first))
        return self.hook("chain", names, left, self.expr(first), *map(self.deferred, rest))

    def call(self, node: ast.Call, hook: str, args: list[ast.expr]) -> ast.expr:
        def keyword(each: ast.keyword) -> ast.keyword:
            value = self.expr(each.value)
            return ast.keyword(
                each.arg, value if each.arg else self.hook("settled", value), **self.at
            )

        func = self.hook(hook, self.expr(node.func))
        return ast.Call(func, args, [*map(keyword, node.keywords)], **self.at)

    def on_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Attribute(ast.Name("_ab"), name)):
                return self.hook(name, *self.each(node.args))
            case ast.Call(ast.Name("super"), [], []) if self.receiver:
                pair = self.name("__class__"), self.name(self.receiver)
                return ast.Call(self.name("super"), [*pair], [], **self.at)
            case ast.Call(ast.Attribute(owner, "append" | "extend" as method), [value], []):
                if not isinstance(value, ast.Starred):
                    return self.hook("grow", self.expr(owner, True), method, self.expr(value))
        return self.call(node, "callee", self.each(node.args))

    def iterable(self, node: ast.expr) -> Any:
        """What a `for` statement runs over. `range`, `zip` and their kin keep their structure."""
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name | ast.Attribute):
            return self.expr(node)
        name = node.func.id if isinstance(node.func, ast.Name) else node.func.attr
        if name in ("enumerate", "zip", "reversed"):
            return self.call(node, "header", [*map(self.iterable, node.args)])
        if name in ("range", "count"):
            return self.call(node, "header", self.each(node.args))
        return self.expr(node)

    def on_Starred(self, node: ast.Starred) -> ast.expr:
        return ast.Starred(self.hook("iterate", self.expr(node.value)), LOAD, **self.at)

    def on_Slice(self, node: ast.Slice) -> ast.expr:
        return self.hook("slice", *self.each([node.lower, node.upper, node.step]))

    def on_Tuple(self, node: ast.Tuple) -> ast.expr:
        return ast.Tuple(self.each(node.elts), LOAD, **self.at)

    def on_List(self, node: ast.List) -> ast.expr:
        return self.hook("new", ast.List(self.each(node.elts), LOAD, **self.at))

    def on_Set(self, node: ast.Set) -> ast.expr:
        return self.hook("new", ast.Set(self.each(node.elts), **self.at))

    def on_Dict(self, node: ast.Dict) -> ast.expr:
        pairs = zip(node.keys, self.each(node.values), strict=True)
        values = [value if key else self.hook("settled", value) for key, value in pairs]
        return self.hook("new", ast.Dict(self.each(node.keys), values, **self.at))

    def on_Lambda(self, node: ast.Lambda) -> ast.expr:
        """The body of an inner function stays as it is, and is rewritten when it is called."""
        return self.hook("new", ast.Lambda(self.signature(node.args), node.body, **self.at))

    def signature(self, node: ast.arguments) -> ast.arguments:
        changed: Any = {
            "defaults": self.each(node.defaults),
            "kw_defaults": self.each(node.kw_defaults),
        }
        return ast.arguments(**vars(node) | changed)

    def on_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        name, value = node.target.id, self.expr(node.value)
        if name not in self.local_names:
            return self.hook("store", self.mangled(name), value)
        return self.hook("bind", self.thunk(self.name(name)), value)

    def on_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return self.hook("concatenated", *self.each(node.values))

    def on_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        spec = self.expr(node.format_spec) or ""
        return self.hook("formatted", self.expr(node.value), node.conversion, spec)

    def on_Yield(self, node: ast.Yield) -> ast.expr:
        return ast.Yield(self.expr(node.value), **self.at)

    def on_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(self.hook("delegated", self.expr(node.value)), **self.at)

    def shape_of(self, target: ast.expr) -> Any:
        """For a target that unpacks, those of its parts, with `...` for a starred one."""
        if isinstance(target, ast.Tuple | ast.List):
            return tuple(map(self.shape_of, target.elts))
        return ... if isinstance(target, ast.Starred) else None

    def comprehension(self, clauses: list[ast.comprehension], element: ast.expr) -> ast.expr:
        """A generator expression. Under a traced `if` it gives elements that may be absent."""
        outer, loops = self.local_names, []
        for clause in clauses:
            if clause.is_async:
                return self.refuse(clause)
            source = self.name("_ab_items") if clause is clauses[0] else self.expr(clause.iter)
            items = self.hook("items", source, self.shape_of(clause.target))
            self.local_names = self.local_names | summary(clause.target).bound
            is_last = clause is clauses[-1]
            tests = [self.hook("decide", self.condition(x)) for x in clause.ifs if not is_last]
            loops.append(ast.comprehension(clause.target, items, tests, 0))  # type: ignore[arg-type]
        value, tests = self.expr(element), clauses[-1].ifs  # type: ignore[assignment]
        if tests:
            test = tests[0] if len(tests) == 1 else ast.BoolOp(ast.And(), tests, **self.at)  # type: ignore[arg-type]
            kept = self.hook("filtered", self.condition(test), self.thunk(value))
            loops.append(ast.comprehension(self.name("_ab_kept", STORE), kept, [], 0))
            value = self.name("_ab_kept")
        self.local_names = outer
        over = ast.GeneratorExp(value, loops, **self.at)
        function = ast.Lambda(arguments("_ab_items", **self.at), over, **self.at)
        return self.hook("generator", self.iterable(clauses[0].iter), function)

    def on_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        return self.comprehension(node.generators, node.elt)

    def on_ListComp(self, node: ast.ListComp) -> ast.expr:
        return self.hook("listed", self.comprehension(node.generators, node.elt))

    def on_SetComp(self, node: ast.SetComp) -> ast.expr:
        return self.hook("collected", "set", self.comprehension(node.generators, node.elt))

    def on_DictComp(self, node: ast.DictComp) -> ast.expr:
        pair = ast.Tuple([node.key, node.value], LOAD, **self.at)
        return self.hook("collected", "dict", self.comprehension(node.generators, pair))
