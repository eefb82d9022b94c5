"""A reviewer's model whose file the checker cannot read, in a form that it can."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from formalxai.families import family_of
from formalxai.formulas.plain_rules import PlainForm, inverse_at
from formalxai.importers.importing import import_model
from formalxai.models.base import ImportedModel


def translated(path: Path, certificate: bytes, *, allow_pickle: bool) -> bytes:
    """A fresh plain form of the model in a file, to replay a certificate against."""
    model = import_model(path, allow_pickle=allow_pickle)
    form = family_of(model).plain_form(model, model.schema, as_classes=False)
    with suppress(ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        _suit(form, model, json.loads(certificate))  # a malformed certificate is the checker's to reject
    return json.dumps(form).encode()


def _suit(form: PlainForm, model: ImportedModel, certificate: dict[str, Any]) -> None:
    """Fill in what depends on the question: whether a column that the model ignores holds text, and a link's table."""
    for feature in certificate["space"]["features"]:
        is_ignored = "column" in feature and model.schema.columns[feature["column"]].dtype is None
        if is_ignored and any(isinstance(item, str) for item in feature["values"]):
            form["columns"][feature["column"]]["categories"] = []
    if form["link"] == "table":
        events = [certificate["claim"].get(key) or {"between": []} for key in ("prediction", "target")]
        form["inverse"] = inverse_at(model, [end for event in events for end in event["between"] if end is not None])
