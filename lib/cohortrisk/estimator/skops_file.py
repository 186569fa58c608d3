"""This module keeps a scikit-learn estimator in skops's format, which builds only listed types when it is read."""

import io
import re
import sys
import zipfile
from functools import lru_cache
from typing import Any

import sklearn

from cohortrisk.core import files
from cohortrisk.core.errors import InputError, listed

# skops walks through all of scikit-learn when it is imported. That would load torch as well, and take seconds.
_SKIPPED = {f"sklearn.externals.array_api_compat.{name}" for name in ("torch", "dask")} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_SKIPPED))  # type: ignore[arg-type]
try:
    import skops.io
finally:
    for _name in _SKIPPED:
        del sys.modules[_name]

# skops trusts scikit-learn's public estimators. These are the helpers that common ones hold, and XGBoost's estimators.
_ALSO_TRUSTED = {
    "functools": "partial",
    "numpy": "dtype",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    "scipy.interpolate._bsplines": "BSpline",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "_RemainderColsList make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression",
    "sklearn.gaussian_process.kernels": "ConstantKernel DotProduct Matern Product RBF Sum WhiteKernel",
    "sklearn.metrics._classification": "accuracy_score balanced_accuracy_score brier_score_loss f1_score log_loss",
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score",
    "sklearn.metrics._regression": "mean_absolute_error mean_squared_error r2_score",
    "sklearn.metrics._scorer": "_PassthroughScorer _Scorer",
    "sklearn.model_selection._split": "GroupKFold KFold RepeatedStratifiedKFold StratifiedGroupKFold StratifiedKFold",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils.validation": "check_array",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBRegressor",
}
_TRUSTED = [f"{module}.{name}" for module, names in _ALSO_TRUSTED.items() for name in names.split()]
_SCHEMA = "schema.json"
_ADDRESS = re.compile(rb'(?<="__id__": )\d+|(?<="file": ")[\da-f-]+(?=\.(?:npy|npz|bin)")')
# Nearest neighbours, support vectors and kernel methods keep rows of their training data under these names.
_TRAINING_ROWS = re.compile(rb'"(_fit_X|support_vectors_|X_train_|X_fit_|X_)": ')


def dumps(fitted: Any) -> bytes:
    """Give the same bytes for the same estimator, so that runs and references know it again.

    skops names objects by their addresses in memory and dates its files, so they are numbered in order here.
    """
    numbers: dict[bytes, bytes] = {}

    def renumber(address: bytes) -> bytes:
        return numbers.setdefault(address, b"%d" % (len(numbers) + 1))

    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(skops.io.dumps(fitted))) as source, zipfile.ZipFile(content, "w") as target:
        target.writestr(zipfile.ZipInfo(_SCHEMA), _ADDRESS.sub(lambda found: renumber(found[0]), source.read(_SCHEMA)))
        for name in source.namelist():
            if name != _SCHEMA:
                stem, suffix = name.split(".")
                target.writestr(zipfile.ZipInfo(f"{renumber(stem.encode()).decode()}.{suffix}"), source.read(name))
    return content.getvalue()


def _schema(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.read(_SCHEMA)


def holds_training_rows(content: bytes) -> bool:
    return bool(_TRAINING_ROWS.search(_schema(content)))


@lru_cache(maxsize=2)
def _built(content: bytes) -> Any:
    """Build an estimator once for all of a process's threads."""
    return skops.io.loads(content, trusted=_TRUSTED)


def loads(source: str, content: bytes) -> Any:
    """Load an estimator that holds only trusted types. ``source`` names it in messages."""
    saved_by = re.search(rb'"_sklearn_version": \{[^}]*?"content": "\\"(\d+\.\d+)', _schema(content))
    if saved_by and saved_by[1].decode().split(".") != sklearn.__version__.split(".")[:2]:
        raise InputError(
            f"{source}: was saved by scikit-learn {saved_by[1].decode()}, and {sklearn.__version__} may predict "
            "otherwise with it. Install that version here and on every worker, or fit the estimator again."
        )
    try:
        # skops reads arrays with numpy, which cannot parse two headers at once.
        with files.NUMPY_HEADER_LOCK:
            return _built(content)
    except skops.io.exceptions.UntrustedTypesFoundException:
        untrusted = [name for name in skops.io.get_untrusted_types(data=content) if name not in _TRUSTED]
        raise InputError(
            f"{source}: holds {listed(untrusted)}, and a model folder may not run code of its own. "
            "Use scikit-learn's own classes and numpy's functions, or add your code to cohortrisk as a plugin."
        ) from None
