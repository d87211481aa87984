"""Showing generated code in a notebook."""

import os
import re
from pathlib import Path

__all__ = ["display_text", "extract_c_function"]

# Braces and names within these are no code.
_COMMENTS_AND_STRINGS = r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""


def display_text(content: str, show: bool = True, language: str = "c") -> str:
    """Text as a block of code in Markdown. With `show`, IPython displays it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    block = f"{fence}{language}\n{content}\n{fence}"
    if show:
        from IPython.display import Markdown, display

        display(Markdown(block))
    return block


def extract_c_function(
    filename: str | os.PathLike[str], function_name: str, show: bool = True
) -> str | None:
    """The definition of a function in a C file, or `None`. With `show`, IPython displays it."""
    text = Path(filename).read_text()
    code = re.sub(_COMMENTS_AND_STRINGS, lambda found: " " * len(found[0]), text, flags=re.DOTALL)
    head = rf"^\w[\w \t*]*?[\s*]{re.escape(function_name)}\s*\([^;{{}}]*\)\s*(?={{)"
    found, depth = re.search(head, code, re.MULTILINE), 0
    if found is None:
        return None
    for brace in re.compile("[{}]").finditer(code, found.end()):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            definition = text[found.start() : brace.end()]
            if show:
                display_text(definition)
            return definition
    return None
