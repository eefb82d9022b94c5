"""The categories that an encoder or a booster has learned, as far as it tells.

Most take any other value for "unknown" without a word, so a misspelled category gives another row's prediction.
"""

import json
import math
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from formalxai.importers.files import catboost_files
from formalxai.importers.from_interpret import texts_of
from formalxai.models.boosters import Booster, lightgbm_header
from formalxai.models.unwrapping import is_ebm, library_of

# CatBoost keeps the statistics of a category with the signed 32-bit hash h under CalcHash(0, h) = M·M·h mod 2⁶⁴
# (catboost/libs/model/hash.h).
_M = 0x4906BA494954CB65
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


@dataclass(frozen=True)
class Vocabulary:
    """What has been learned of one column."""

    listed: tuple[Any, ...] = ()
    takes_missing: bool = False  # it has learned a missing value, or has a rule for one
    hashed: frozenset[int] | None = None  # CatBoost keeps no names
    n_untold: float = 0  # it may have learned so many categories beyond those that it tells
    needs_dtype: bool = False  # the column must come as pandas' category dtype

    @classmethod
    def of(cls, categories: Any) -> "Vocabulary":
        index = pd.Index(categories, tupleize_cols=False)
        return cls(tuple(index.dropna().tolist()), takes_missing=bool(index.hasnans))

    def __or__(self, other: "Vocabulary") -> "Vocabulary":
        hashes = [each.hashed for each in (self, other) if each.hashed is not None]
        return Vocabulary(
            tuple(dict.fromkeys(self.listed + other.listed)),
            self.takes_missing or other.takes_missing,
            frozenset().union(*hashes) if hashes else None,
            self.n_untold + other.n_untold,
            self.needs_dtype or other.needs_dtype,
        )

    def known(self, values: Sequence[Any]) -> set[Any]:
        """Those of these values that have certainly been learned. None of them is missing."""
        known = set(self.listed) & set(values)
        if self.hashed:
            texts = {value: value if isinstance(value, str) else str(int(value)) for value in values if _fits(value)}
            keys = _catboost_keys(list(texts.values()))
            known |= {value for value, text in texts.items() if keys.get(text) in self.hashed}
        return known


def vocabularies_of(part: Any) -> dict[int, Vocabulary]:
    """For one step or estimator, by the position of the column in its input."""
    part = part.booster if isinstance(part, Booster) else part
    if (reader := _READERS.get(library_of(part))) is not None:
        return reader(part)
    if library_of(part) == "sklearn" and getattr(part, "is_categorical_", None) is not None:  # HistGradientBoosting
        encoded = vocabularies_of(part._preprocessor.named_transformers_["encoder"])
        positions = np.flatnonzero(part.is_categorical_).tolist()
        return {j: replace(encoded[k], takes_missing=True) for k, j in enumerate(positions)}
    categories = getattr(part, "categories_", None)  # scikit-learn's encoders, and their subclasses
    return dict(enumerate(map(Vocabulary.of, categories))) if isinstance(categories, list) else {}


def _of_category_encoders(encoder: Any) -> dict[int, Vocabulary]:
    """Most hold an ordinal encoder. A few keep statistics by category, and those that hash or split keep nothing."""
    encoder = next(iter(getattr(encoder, "encoder_list", ())), encoder)
    ordinal = getattr(encoder, "ordinal_encoder", None)
    mapping = getattr(encoder if ordinal is None else ordinal, "mapping", None)
    if isinstance(mapping, list):
        mapping = {entry["col"]: pd.Series(entry["mapping"]) for entry in mapping if "mapping" in entry}
    lumped = getattr(encoder, "min_group_lumping_", {})  # rare categories, which share one name from there on
    return {
        list(encoder.feature_names_in_).index(name): Vocabulary.of([*table.index, *lumped.get(name, ())])
        for name, table in (mapping or {}).items()
        if name in encoder.feature_names_in_
    }


def _of_skrub(vectorizer: Any) -> dict[int, Vocabulary]:
    """A TableVectorizer has steps for each column. They clean it, and may end in an encoder of scikit-learn's."""
    found = {}
    for j, name in enumerate(getattr(vectorizer, "feature_names_in_", ())):
        steps = getattr(vectorizer, "all_processing_steps_", {}).get(name, ())
        if encoded := [vocabulary for step in steps for vocabulary in vocabularies_of(step).values()]:
            nulls = tuple(text for step in steps for text in getattr(step, "null_strings_", ()))
            found[j] = encoded[0] | Vocabulary(nulls if encoded[0].takes_missing else ())
    return found


def _of_lightgbm(model: Any) -> dict[int, Vocabulary]:
    """The lists of pandas' categories are those of the categorical features, unless some column was ordered."""
    booster = getattr(model, "booster_", model)
    seen = lightgbm_header(booster)["feature_infos"].split()  # "[low:high]", codes as in "-1:2:0", or "none"
    coded = [j for j, entry in enumerate(seen) if entry != "none" and not entry.startswith("[")]
    if not (lists := booster.pandas_categorical):
        return {j: Vocabulary(tuple(map(int, seen[j].split(":"))), takes_missing=True) for j in coded}
    declared = booster.params.get("categorical_column") or booster.params.get("categorical_feature") or coded
    if len(declared) != len(lists) or not all(isinstance(j, int) for j in declared):
        return {}
    return {
        j: Vocabulary(tuple(values), takes_missing=True, needs_dtype=True)
        for j, values in zip(sorted(declared), lists, strict=True)
    }


def _of_interpret(model: Any) -> dict[int, Vocabulary]:
    """It knows a number by its shortest text, so a column of such texts may as well be read as numbers."""
    found = {}
    for j, texts in (texts_of(model) if is_ebm(model) else {}).items():
        are_numbers = all(_NUMBER.fullmatch(text) and str(json.loads(text)) == text for text in texts)
        found[j] = Vocabulary(tuple(map(json.loads, texts) if are_numbers else texts), takes_missing=True)
    return found


def _of_catboost(model: Any) -> dict[int, Vocabulary]:
    """A table of statistics has every category. Of a one-hot feature, only those that some tree tests are kept."""
    from catboost import CatBoostError

    if not model.get_cat_feature_indices():
        return {}
    try:
        document, tables = catboost_files.exported(model), {}
    except CatBoostError:  # a model with text features has no JSON
        return dict.fromkeys(model.get_cat_feature_indices(), Vocabulary(hashed=frozenset(), n_untold=math.inf))
    options = json.loads(model.get_metadata().get("params", "{}")).get("cat_feature_params", {})
    for name, table in (document.get("ctr_data") or {}).items():
        first, *others = json.loads(name)["identifier"]
        if not others:
            tables[first["cat_feature_index"]] = frozenset(map(int, table["hash_map"][:: table["hash_stride"]]))
    found = {}
    for feature in document["features_info"]["categorical_features"]:
        if (keys := tables.get(feature["feature_index"])) is not None:
            n_untold: float = 0
        else:
            keys = frozenset(map(_key, feature.get("values") or ()))
            n_untold = (options.get("one_hot_max_size", math.inf) if keys else math.inf) - len(keys)
        found[feature["flat_feature_index"]] = Vocabulary(hashed=keys, n_untold=n_untold)
    return found


def _fits(value: Any) -> bool:
    """CatBoost takes text and whole numbers, which it turns into text: True is "1"."""
    return isinstance(value, str | int)


def _catboost_keys(texts: list[str]) -> dict[str, int]:
    """The library gives its hashes away only when it saves a model along with a table. Any model will do."""
    from catboost import Pool

    if not texts:
        return {}
    features = {"categorical_features": [{"feature_index": 0, "flat_feature_index": 0, "values": [0]}]}
    split = {"split_type": "OneHotFeature", "cat_feature_index": 0, "value": 0, "split_index": 0}
    stump = catboost_files.stumps({"features_info": features}, [split])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hashes.json")
        stump.save_model(os.fspath(path), format="json", pool=Pool([[text] for text in texts], cat_features=[0]))
        entries = json.loads(path.read_bytes())["features_info"]["cat_features_hash"]
    return {entry["value"]: _key(entry["hash"]) for entry in entries}


def _key(hashed: int) -> int:
    signed = (hashed + 2**31) % 2**32 - 2**31
    return _M * _M * signed % 2**64


_READERS = {
    "category_encoders": _of_category_encoders,
    "skrub": _of_skrub,
    "lightgbm": _of_lightgbm,
    "catboost": _of_catboost,
    "interpret": _of_interpret,
}
