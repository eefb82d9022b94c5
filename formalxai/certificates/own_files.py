"""The models that the checker reads from their libraries' own files, and what those files leave out."""

import math
from typing import Any, NamedTuple

from formalxai.formulas.plain_rules import label_of
from formalxai.models.anatomy import library_of
from formalxai.models.black_box import BlackBox
from formalxai.models.boosters import Booster


class OwnFile(NamedTuple):
    content: bytes  # as the library saves the model
    assumed: dict[str, Any]  # the certificate's `model` section


def own_file(black_box: BlackBox) -> OwnFile | None:
    """None unless the file alone makes the predictions. It knows of no step in front, and of no wrapper's decision."""
    anatomy = black_box.anatomy
    if anatomy.steps or anatomy.movers:
        return None
    final, is_bare = anatomy.final, isinstance(anatomy.final, Booster)
    library = final.library if is_bare else library_of(final)
    classes = None if black_box.classes is None else list(map(label_of, black_box.classes.tolist()))
    assumed = {"format": library, "classes": classes}
    if library == "lightgbm":
        return OwnFile((final.booster if is_bare else final.booster_).model_to_string().encode(), assumed)
    if library == "xgboost":
        has_marker = not is_bare and final.missing is not None and not math.isnan(final.missing)
        assumed |= {"missing": float(final.missing) if has_marker else None, "stops_early": not is_bare}
        return OwnFile(bytes((final.booster if is_bare else final.get_booster()).save_raw("json")), assumed)
    return None
