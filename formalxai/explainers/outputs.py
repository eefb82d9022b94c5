"""The number that pairwise and removal methods explain."""

from typing import Any

from formalxai.core.schema import Schema
from formalxai.core.tables import Table
from formalxai.families import family_of
from formalxai.importers.importing import as_black_box, imported_if_possible
from formalxai.models.base import ImportedModel


class ModelOutput:
    """One output of the user's model, with the model's import if that was wanted and could be made."""

    def __init__(self, model: Any, output: str, *, use_import: bool) -> None:
        self.black_box = as_black_box(model)
        self.name = self.black_box.resolve(output)
        self.imported: ImportedModel | None = None
        if use_import:
            found = imported_if_possible(model if isinstance(model, ImportedModel) else self.black_box)
            if isinstance(found, ImportedModel) and self._helps(found):
                self.imported = found

    def read(self, source: Any, what: str, like: Schema | None = None) -> Table:
        return (self.imported or self.black_box).read(source, what, like)

    def _helps(self, model: ImportedModel) -> bool:
        """An import refuses some values that a black box takes, so it is used only where it spares predictions."""
        return family_of(model).knows_players or model.decision.additive(self.name, 0) is not None
