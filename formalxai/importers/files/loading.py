"""Read a model from a file, by its content."""

import codecs
import re
import zipfile
from pathlib import Path
from typing import Any

from formalxai.importers.files import lightgbm_files, onnx_files, xgboost_files
from formalxai.importers.files.objects import load_after_trial, restored
from formalxai.importers.files.structure import DamageError
from formalxai.runtime.errors import FormalXAIError, InputError, Option, first_line, listing, require
from formalxai.runtime.files import PathLike

_IF_TRUSTED = ("If you trust it, pass ", Option("allow_pickle", True), ".")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
# A pickle as it is, or as joblib compresses it.
_PICKLE_STARTS = (
    b"\x80",
    b"x\x01",
    b"x^",
    b"x\x9c",
    b"x\xda",
    b"\x1f\x8b",
    b"BZh",
    b"\xfd7zXZ",
    b"\x5d\0",
    b"\x04\x22",
)
_LIBRARIES = "XGBoost, LightGBM, CatBoost, ONNX, skops, pickle or joblib"
# What skops does not vouch for, but ordinary models are made of. A partial can wrap only what is trusted too.
_TRUSTED = re.compile(
    r"""numpy\.dtype | collections\.(OrderedDict|defaultdict) | functools\.partial
    | (xgboost\.core|lightgbm\.basic)\.Booster
    | (xgboost\.sklearn\.XGB(RF)?|lightgbm\.sklearn\.LGBM)(Classifier|Regressor)
    | imblearn\.(pipeline\.Pipeline|(ensemble|combine|(over|under)_sampling)\.[\w.]+\.[A-Z]\w+)
    | scipy\.interpolate\._interpolate\.interp1d
    | sklearn\.(
        tree\._tree\.Tree | ensemble\._hist_gradient_boosting\.\w+\.(TreePredictor|_BinMapper) | _loss\.\w+\.[A-Z]\w+
        | utils\.validation\.check_array | compose\._column_transformer\.(make_column_selector|_RemainderColsList)
        | neighbors\._(kd|ball)_tree\.\w+Tree | metrics\._dist_metrics\.(Euclidean|Manhattan|Minkowski)Distance(32|64)
        | neural_network\._stochastic_optimizers\.\w+Optimizer | calibration\._(CalibratedClassifier|SigmoidCalibration)
        | utils\._metadata_requests\.(Method)?MetadataRequest
        | model_selection\._split\.\w*(KFold|Split) | metrics\._scorer\._\w*Scorer | metrics\._\w+\.\w+_(score|error)
    )""",
    re.VERBOSE,
)


def load_model(path: PathLike, *, allow_pickle: bool = False) -> Any:
    """The files of XGBoost, LightGBM, CatBoost, ONNX and skops; pickle and joblib only with `allow_pickle`."""
    try:
        return _load(Path(path), allow_pickle)
    except FormalXAIError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or first_line(error)}.") from error
    except DamageError as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    except KeyError as error:
        raise InputError(f"{path} is damaged or is not a model: it lacks {first_line(error)[:200]}.") from error
    except Exception as error:  # each library has errors of its own for a damaged file
        raise InputError(f"{path} is damaged or is not a model: {first_line(error)[:200]}") from error


def _load(path: Path, allow_pickle: bool) -> Any:
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()
    if content.startswith(b"{"):
        if b'"features_info"' in content and b'"gradient_booster"' not in content:
            return load_after_trial(path, "catboost")
        if b"learner" not in content:
            raise InputError(f"{path} is not a model saved by XGBoost or CatBoost.")
        return xgboost_files.load(content)
    if content.startswith((b"tree\n", b"tree\r\n")):
        return lightgbm_files.load(content)
    if content.startswith(b"CBM1"):
        return load_after_trial(path, "catboost")
    if content.startswith(b"PK") and zipfile.is_zipfile(path):
        if b"/data.pkl" in content or b"/archive_format" in content:
            raise InputError(
                f"{path} was saved by PyTorch. Load it in Python and pass the module, or export that to ONNX."
            )
        return _skops(path, allow_pickle)
    if onnx_files.is_onnx(path, content):
        return onnx_files.load(path)
    if xgboost_files.is_of_the_old_binary_format(content) and not content.startswith(b"\x80"):
        raise InputError(
            f"{path} is too old: XGBoost 3.1 dropped its binary format. "
            "Load it with XGBoost 3.0 or earlier, and save it under a name that ends in .json."
        )
    if not (content.startswith(_PICKLE_STARTS) or set(path.suffixes) & set(_PICKLE_SUFFIXES)):
        raise InputError(f"{path} is damaged, or is not a model saved by {_LIBRARIES}.")
    if not allow_pickle:
        raise InputError(f"{path} is a pickle, and loading it runs its code. ", *_IF_TRUSTED)
    return load_after_trial(path, "pickle")


def _skops(path: Path, trust_all: bool) -> Any:
    skops = require("skops.io", "files")
    unknown = skops.get_untrusted_types(file=path)
    foreign = [name for name in unknown if not _TRUSTED.fullmatch(name)]
    if foreign and not trust_all:
        raise InputError(f"{path} holds {listing(foreign)}, which may run code. ", *_IF_TRUSTED)
    return restored(lambda: skops.load(path, trusted=unknown), str(path))
