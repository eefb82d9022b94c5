"""Import scikit-learn's nearest neighbours."""

from formalxai.data.schema import Schema
from formalxai.models.black_box import BlackBox
from formalxai.models.imported import ImportedModel
from formalxai.runtime.errors import UnsupportedModelError


def nearest_neighbours(black_box: BlackBox, schema: Schema) -> ImportedModel:
    raise UnsupportedModelError("KNeighborsClassifier is not a model family that can be imported.")
