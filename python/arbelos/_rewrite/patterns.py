"""A `match` statement as the `if` statements that mean the same."""

import ast
from typing import Any

from .expressions import LOAD, STORE

SUBJECT = "_ab_subject"


def _helper(name: str, *args: Any) -> ast.expr:
    given = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in args]
    return ast.Call(ast.Attribute(ast.Name("_ab", LOAD), name, LOAD), given, [])  # type: ignore[arg-type]


def _all(*tests: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.And(), [ast.Constant(True), *tests, ast.Constant(True)])


def _bound(name: str | None, value: ast.expr) -> list[ast.expr]:
    """A test that binds a name, and passes."""
    if name is None:
        return []
    return [ast.Tuple([ast.NamedExpr(ast.Name(name, STORE), value)], LOAD)]


def _test(pattern: ast.pattern, subject: ast.expr) -> ast.expr:
    """`subject` is evaluated again for each part, and so must have no effects."""

    def item(key: Any) -> ast.expr:
        return ast.Subscript(subject, key if isinstance(key, ast.expr) else ast.Constant(key), LOAD)

    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(subject, [ast.Eq()], [value])
        case ast.MatchSingleton(value):
            return ast.Compare(subject, [ast.Is()], [ast.Constant(value)])
        case ast.MatchOr(patterns):
            return ast.BoolOp(ast.Or(), [_test(each, subject) for each in patterns])
        case ast.MatchAs(inner, name):
            return _all(*([_test(inner, subject)] if inner else []), *_bound(name, subject))
        case ast.MatchSequence(patterns):
            count = len(patterns)
            star = next((k for k, x in enumerate(patterns) if isinstance(x, ast.MatchStar)), count)
            tests = [_helper("is_sequence", subject, count - (star < count), star < count)]
            for k, each in enumerate(patterns):
                if isinstance(each, ast.MatchStar):
                    tests += _bound(each.name, _helper("middle", subject, k, count - k - 1))
                else:
                    tests.append(_test(each, item(k if k < star else k - count)))
            return _all(*tests)
        case ast.MatchMapping(keys, patterns, rest):
            tests = [_test(each, item(key)) for key, each in zip(keys, patterns, strict=True)]
            others = _bound(rest, _helper("without", subject, *keys))
            return _all(_helper("has_keys", subject, *keys), *tests, *others)
    assert isinstance(pattern, ast.MatchClass)
    cls, tests = pattern.cls, []
    for k, each in enumerate(pattern.patterns):
        tests.append(_test(each, _helper("positional", subject, cls, k)))
    for name, each in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True):
        value = ast.Attribute(subject, name, LOAD)
        tests += [_helper("has_attribute", subject, name), _test(each, value)]
    return _all(_helper("is_instance", subject, cls), *tests)


def as_branches(node: ast.Match) -> list[ast.stmt]:
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        test = _test(case.pattern, ast.Name(SUBJECT, LOAD))
        branch = ast.If(_all(test, case.guard) if case.guard else test, case.body, chain)
        chain = [ast.fix_missing_locations(ast.copy_location(branch, case.pattern))]
    start = ast.copy_location(ast.Assign([ast.Name(SUBJECT, STORE)], node.subject), node)
    return [ast.fix_missing_locations(start), *chain]
