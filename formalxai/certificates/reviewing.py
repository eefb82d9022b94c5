"""A reviewer's model whose file the checker cannot read, in a form that it can."""

import json
from contextlib import suppress
from pathlib import Path

from formalxai.families import family_of
from formalxai.importers.importing import import_model


def translated(path: Path, certificate: bytes, *, allow_pickle: bool) -> bytes:
    """A fresh plain form of the model in a file, to replay a certificate against."""
    model = import_model(path, allow_pickle=allow_pickle)
    form = family_of(model).plain_form(model, model.schema, as_classes=False)
    # A model cannot say whether a column that it ignores holds text. A malformed certificate is the checker's to reject.
    with suppress(LookupError, RecursionError, TypeError, ValueError):
        for feature in json.loads(certificate)["space"]["features"]:
            is_ignored = "column" in feature and model.schema.columns[feature["column"]].dtype is None
            if is_ignored and any(isinstance(item, str) for item in feature["values"]):
                form["columns"][feature["column"]]["categories"] = []
    return json.dumps(form).encode()
