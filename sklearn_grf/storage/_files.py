"""Write and read a model file: safetensors, with the model's description as one array."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from sklearn_grf.storage._decoding import Decoder
from sklearn_grf.storage._encoding import Encoder
from sklearn_grf.storage._format1 import Format1Decoder
from sklearn_grf.storage._schema import ESTIMATORS

#: Raise this whenever a file's meaning changes, and teach `load` to migrate the older ones.
FORMAT_VERSION = 2

_VERSION_KEY, _MODEL_KEY, _CHECKSUM_KEY = "sklearn_grf_format", "model", "sha256"


def save(model: Any, path: str | os.PathLike) -> None:
    """Write a fitted estimator to a file. A failed write leaves an earlier file as it was.

    Code is not stored: `log_joint`, a `decoder` module (whose weights are) and `callbacks`
    must be given to `load` again.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    path : str or path-like
        The file, usually ending in ``.safetensors``.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn_grf import GraphicalFlowDensity, load, save
    >>> model = GraphicalFlowDensity().fit([[0.1], [0.5], [0.2], [1.3]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, f"{folder}/model.safetensors")
    ...     load(f"{folder}/model.safetensors").score([[0.3]]) == model.score([[0.3]])
    True
    """
    if type(model) not in [own for own, _ in ESTIMATORS.values()]:
        raise TypeError(
            f"save takes one of {sorted(ESTIMATORS)}, not a {type(model).__name__}. Save the "
            "step of a pipeline or the best_estimator_ of a search, or use joblib for the whole."
        )
    check_is_fitted(model)
    encoder = Encoder()
    description = np.frombuffer(json.dumps(encoder.encode(model)).encode(), np.uint8)
    arrays = encoder.arrays | {_MODEL_KEY: description}
    metadata = {_VERSION_KEY: str(FORMAT_VERSION), _CHECKSUM_KEY: _checksum(arrays)}
    content = safetensors.numpy.save(arrays, metadata)

    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: create the folder {path.parent} first.")
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("xb") as file:
            if path.exists():
                scratch.chmod(path.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def load(
    path: str | os.PathLike, *, log_joint: Any = None, decoder: Any = None, callbacks: Any = None
) -> Any:
    """Read an estimator that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or path-like
        The file.
    log_joint : callable, default=None
        A `BNInverter`'s function. Without it the model transforms and samples, but cannot score.
    decoder : torch.nn.Module, default=None
        A module of the shape that a `SIReNVAE` was fitted with. It gets the saved weights.
    callbacks : list, default=None
        The callbacks for further training.

    Returns
    -------
    estimator
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            version = metadata.get(_VERSION_KEY, "")
            arrays = {name: file.get_tensor(name) for name in names} if version else {}
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(
            f"{path} is truncated, or is not a file that sklearn_grf.save wrote ({error}). Copy "
            "it again; or, if pickle or joblib wrote it, open it with that."
        ) from None
    if not version.isdecimal():
        raise ValueError(f"{path} holds tensors, but no model that sklearn_grf.save wrote.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this release of sklearn_grf reads formats up to "
            f"{FORMAT_VERSION}. Upgrade sklearn_grf."
        )
    supplied = {"log_joint": log_joint, "decoder": decoder, "callbacks": callbacks}
    try:
        with torch.inference_mode(False):
            if version == "1":
                return Format1Decoder(arrays, supplied).decode(json.loads(metadata[_MODEL_KEY]))
            if (version, metadata[_CHECKSUM_KEY]) != (str(FORMAT_VERSION), _checksum(arrays)):
                raise ValueError(
                    f"{path} is damaged: its checksum is wrong. Restore it from a copy."
                )
            description = json.loads(arrays.pop(_MODEL_KEY).tobytes())
            return Decoder(arrays, supplied).decode(description)
    except (LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error


def _checksum(arrays: dict[str, NDArray]) -> str:
    """Hash every array, the description among them, with its name, dtype and shape."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
