"""Read a model from a file, by its content."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from formalxai.core.errors import FormalXAIError, InputError, Option, first_line, listing, require
from formalxai.core.files import PathLike

_IF_TRUSTED = ("If you trust it, pass ", Option("allow_pickle", True), ".")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
# What skops does not vouch for, but ordinary models are made of. A partial can wrap only what is trusted too.
_TRUSTED = re.compile(
    r"""numpy\.dtype | collections\.(OrderedDict|defaultdict) | functools\.partial
    | (xgboost\.core|lightgbm\.basic)\.Booster
    | (xgboost\.sklearn\.XGB(RF)?|lightgbm\.sklearn\.LGBM)(Classifier|Regressor)
    | sklearn\.(
        tree\._tree\.Tree | ensemble\._hist_gradient_boosting\.\w+\.(TreePredictor|_BinMapper) | _loss\.\w+\.[A-Z]\w+
        | utils\.validation\.check_array | compose\._column_transformer\.(make_column_selector|_RemainderColsList)
        | neighbors\._(kd|ball)_tree\.\w+Tree | metrics\._dist_metrics\.(Euclidean|Manhattan|Minkowski)Distance(32|64)
        | neural_network\._stochastic_optimizers\.\w+Optimizer | calibration\._(CalibratedClassifier|SigmoidCalibration)
        | model_selection\._split\.\w*(KFold|Split) | metrics\._scorer\._\w*Scorer | metrics\._\w+\.\w+_(score|error)
    )""",
    re.VERBOSE,
)


def load_model(path: PathLike, *, allow_pickle: bool = False) -> Any:
    """XGBoost's JSON and UBJSON, LightGBM's text and skops; pickle and joblib only with `allow_pickle`."""
    try:
        return _load(Path(path), allow_pickle)
    except FormalXAIError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or first_line(error)}.") from error
    except Exception as error:  # each library has errors of its own for a damaged file
        raise InputError(f"{path} is damaged or is not a model: {first_line(error)[:200]}") from error


def _load(path: Path, allow_pickle: bool) -> Any:
    content = path.read_bytes()
    if content.lstrip().startswith(b"{"):
        return _xgboost(path, content)
    if content.startswith((b"tree\n", b"tree\r\n")):
        if (
            b"end of parameters" not in content
            or b"\npandas_categorical:" not in content.rpartition(b"end of parameters")[2]
        ):
            raise InputError(f"{path} is a LightGBM model that has been cut short.")
        return require("lightgbm", "lightgbm").Booster(model_str=content.decode().replace("\r\n", "\n"))
    if zipfile.is_zipfile(path):
        return _skops(path, allow_pickle)
    if not (content.startswith(b"\x80") or set(path.suffixes) & set(_PICKLE_SUFFIXES)):
        raise InputError(f"{path} is damaged, or is not a model saved by XGBoost, LightGBM, skops, pickle or joblib.")
    if not allow_pickle:
        raise InputError(f"{path} is a pickle, and loading it runs its code. ", *_IF_TRUSTED)
    import joblib

    return joblib.load(path)


def _xgboost(path: Path, content: bytes) -> Any:
    if b"learner" not in content:
        raise InputError(f"{path} is not a model saved by XGBoost.")
    # The library reads past the end of a binary file that has been cut short, and crashes.
    if content.startswith(b"{L") and not (b"version" in content[-40:] and content.endswith(b"}")):
        raise InputError(f"{path} is an XGBoost model that has been cut short.")
    xgboost = require("xgboost", "xgboost")
    booster = xgboost.Booster(model_file=bytearray(content))
    # A file saved from an estimator says so, and that decides which rounds count after early stopping.
    kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if kind not in ("classifier", "regressor"):
        return booster
    estimator = xgboost.XGBClassifier() if kind == "classifier" else xgboost.XGBRegressor()
    estimator.load_model(bytearray(content))
    return estimator


def _skops(path: Path, trust_all: bool) -> Any:
    skops = require("skops.io", "files")
    unknown = skops.get_untrusted_types(file=path)
    foreign = [name for name in unknown if not _TRUSTED.fullmatch(name)]
    if foreign and not trust_all:
        raise InputError(f"{path} holds {listing(foreign)}, which may run code. ", *_IF_TRUSTED)
    return skops.load(path, trusted=unknown)
