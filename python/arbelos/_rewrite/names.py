"""What a piece of a syntax tree binds, and how control can leave it."""

import ast
import dataclasses
from collections.abc import Iterable

from .flow import BREAK, CONTINUE, RETURN


@dataclasses.dataclass
class Summary:
    bound: set[str] = dataclasses.field(default_factory=set)
    deleted: set[str] = dataclasses.field(default_factory=set)
    # The names in `global` and `nonlocal` statements.
    declared: set[str] = dataclasses.field(default_factory=set)
    # The sum of those of CONTINUE, BREAK and RETURN that leave the piece.
    exits: int = 0
    yields: bool = False
    # Whether anything runs on the way out, as a `finally` does.
    unwinds: bool = False
    has_with: bool = False
    has_walrus: bool = False

    def add(self, nodes: Iterable[ast.AST]) -> "Summary":
        for node in nodes:
            self._visit(node)
        return self

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.Name():
                if not isinstance(node.ctx, ast.Load):
                    self.bound.add(node.id)
                if isinstance(node.ctx, ast.Del):
                    self.deleted.add(node.id)
                return
            case ast.BinOp():
                self.add((node.left, node.right))
                return
            case ast.Constant() | ast.Lambda() | ast.expr_context():
                return
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.bound.add(node.name)
                return
            case ast.comprehension():
                self.add([node.iter, *node.ifs])
                return
            case ast.For() | ast.While():
                outer = self.exits
                self.add(node.body)
                self.exits = outer | self.exits & RETURN
                header = [node.test] if isinstance(node, ast.While) else [node.target, node.iter]
                self.add([*header, *node.orelse])
                return
            case ast.alias():
                self.bound.add((node.asname or node.name).partition(".")[0])
            case ast.ExceptHandler(name=str(name)) | ast.MatchMapping(rest=str(name)):
                self.bound.add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                self.bound.add(name)
            case ast.Global() | ast.Nonlocal():
                self.declared.update(node.names)
            case ast.Continue() | ast.Break() | ast.Return():
                self.exits |= {ast.Continue: CONTINUE, ast.Break: BREAK}.get(type(node), RETURN)
            case ast.Yield() | ast.YieldFrom():
                self.yields = True
            case ast.Try():
                self.unwinds |= bool(node.finalbody)
            case ast.With():
                self.has_with = True
            case ast.NamedExpr():
                self.has_walrus = True
        self.add(ast.iter_child_nodes(node))


def summary(*nodes: ast.AST) -> Summary:
    return Summary().add(nodes)


def doubtful(block: list[ast.stmt], given: list[str]) -> set[str]:
    """The variables that a branch or a loop may leave unassigned."""
    certain, found = {*given}, set[str]()
    for node in block:
        if isinstance(node, ast.Assign):
            certain |= summary(*node.targets).bound
        elif not isinstance(node, ast.Return | ast.Expr):
            inside = summary(node)
            found |= inside.bound - certain | inside.deleted
    return found


def always_leaves(block: list[ast.stmt]) -> bool:
    """Whether the statement after this block is never reached, but through an exception."""
    match block[-1:]:
        case [ast.Return() | ast.Break() | ast.Continue()]:
            return True
        case [ast.If(body=body, orelse=orelse)]:
            return always_leaves(body) and always_leaves(orelse)
    return False
