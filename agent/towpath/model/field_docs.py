"""The docstrings under a model's fields, for its schema.

pydantic's `use_attribute_docstrings` parses every model's source on import, which slows each command's start.
"""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise

from pydantic import BaseModel


def field_docs(model: type[BaseModel]) -> dict[str, str]:
    docs: dict[str, str] = {}
    for ancestor in reversed(model.__mro__):
        if ancestor.__module__.startswith("towpath.") and inspect.get_annotations(ancestor):
            docs |= _declared_by(ancestor)
    return {name: doc for name, doc in docs.items() if doc and name in model.model_fields}


@cache
def _declared_by(ancestor: type) -> dict[str, str]:
    body = ast.parse(textwrap.dedent(inspect.getsource(ancestor))).body[0]
    assert isinstance(body, ast.ClassDef)
    docs = {}
    for statement, following in pairwise([*body.body, None]):
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            match following:
                case ast.Expr(value=ast.Constant(value=str(text))):
                    docs[statement.target.id] = inspect.cleandoc(text)
                case _:
                    docs[statement.target.id] = ""
    return docs
