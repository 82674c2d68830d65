"""The ops of ai.onnx.ml that prepare features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmpatch import InvalidModel, RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib.checks import require_none
from tmpatch_passes.lib.lookup import find, require_within
from tmpatch_passes.lib.scores import DOMAIN

rules = RuleSet(
    "decompose-onnx-ml-features", "Scalers, encoders and the other feature ops of ai.onnx.ml", DOMAIN
)


def _per_feature(values: Sequence[float], x: Tensor, name: str) -> Tensor:
    """One value, or one for each feature. Whatever the rank, axis 1 counts the features."""
    if len(values) == 1:
        return ops.constant(values[0], x.dtype)
    if not values or not x.rank:
        raise InvalidModel(f"its {len(values)} values of {name} do not suit {x}")
    ops.require(ops.equal(x.shape[min(1, x.rank - 1)], len(values)), f"it needs one {name} for each feature")
    table = ops.constant(values, x.dtype)
    return table if x.rank <= 2 else table[ops.arange(x.size).reshape(x.shape) % len(values)]


@rules.rule("ArrayFeatureExtractor", 1)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require_within(indices, 0, x.shape[-1])
    return ops.take(x[None] if x.rank == 1 else x, indices.reshape([indices.size]), -1)


@rules.rule("Binarizer", 1)
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return ((x if x.dtype.is_float else x.to(ops.F64)) > threshold).to(x.dtype)


@rules.rule("FeatureVectorizer", 1)
def feature_vectorizer(*inputs: Tensor, inputdimensions: list[int] | None) -> Tensor:
    if len(inputdimensions or ()) != len(inputs) or not inputdimensions or min(inputdimensions) < 0:
        raise InvalidModel("inputdimensions must have one size for each input")
    columns = []
    for x, width in zip(inputs, inputdimensions):
        rows = x.reshape([x.shape[0], ops.product(x.shape[1:])] if x.rank > 1 else [1, x.size])[:, :width]
        filler = ops.full([rows.shape[0], width - rows.shape[1]], 0, ops.F32)
        columns.append(ops.with_shape(ops.concat([rows.to(ops.F32), filler], 1), [rows.shape[0], width]))
    return ops.concat(columns, 1)


@rules.rule("Imputer", 1)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: list[float] | None,
    imputed_value_int64s: list[int] | None,
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Tensor:
    values = imputed_value_floats if x.dtype.is_float else imputed_value_int64s
    missing = replaced_value_float if x.dtype.is_float else replaced_value_int64
    is_missing = ops.isnan(x) if missing != missing else ops.equal(x, missing)
    values = values or []
    if (
        len(values) > 1
        and x.rank
        and isinstance(width := x.shape[min(1, x.rank - 1)], int)
        and width != len(values)
    ):
        ops.tolerate(
            f"it has {len(values)} values for {width} features, so the first serves all, as in onnxruntime"
        )
        values = values[:1]
    return ops.where(is_missing, _per_feature(values, x, "imputed value"), x)


def _listed(floats: list[float] | None, integers: list[int] | None, tensor: Tensor | None) -> np.ndarray:
    if tensor is not None:
        return tensor.numpy().reshape(-1)
    return np.array(floats, np.float32) if floats is not None else np.array(integers or [], np.int64)


def _encoded(x: Tensor, keys: np.ndarray, values: np.ndarray, default: float, nan_is_a_key: bool) -> Tensor:
    if len(keys) != len(values) or keys.dtype != x.dtype.numpy:
        raise InvalidModel(f"it needs one value for each key, and keys of the type of {x}")
    place = find(x, keys)
    if nan_is_a_key and (keys != keys).any():
        place = ops.where(ops.isnan(x), int((keys != keys).argmax()), place)
    return ops.constant(np.append(values, np.array(default, values.dtype)))[place]


def _label_encoder(version: int) -> None:
    @rules.rule("LabelEncoder", version, name=f"label_encoder_{version}")
    def label_encoder(
        x: Tensor,
        *,
        default_float: float,
        default_int64: int,
        default_string: str,
        keys_floats: list[float] | None,
        keys_int64s: list[int] | None,
        keys_strings: list[str] | None,
        values_floats: list[float] | None,
        values_int64s: list[int] | None,
        values_strings: list[str] | None,
        default_tensor: Tensor | None = None,
        keys_tensor: Tensor | None = None,
        values_tensor: Tensor | None = None,
    ) -> Tensor:
        if keys_strings or values_strings:
            raise Unsupported("MLIR tensors cannot hold strings; do that step outside the model")
        keys = _listed(keys_floats, keys_int64s, keys_tensor)
        values = _listed(values_floats, values_int64s, values_tensor)
        default = default_float if values.dtype.kind == "f" else default_int64
        default = default if default_tensor is None else default_tensor.numpy().item()
        # Version 4 adds that NaN is a key like any other, and that the last of equal keys counts.
        order = slice(None, None, -1 if version >= 4 else 1)
        return _encoded(x, keys[order], values[order], default, nan_is_a_key=version >= 4)


_label_encoder(2)
_label_encoder(4)


@rules.rule("Normalizer", 1)
def normalizer(x: Tensor, *, norm: str) -> Tensor:
    """As in onnxruntime, MAX divides by the largest value, and not by the largest magnitude."""
    if norm not in ("MAX", "L1", "L2") or x.rank not in (1, 2):
        raise InvalidModel(f"it cannot take the norm '{norm}' of {x}")
    x = x.to(ops.F32)
    if norm == "MAX":
        size = x.max(-1, keepdims=True)
    else:
        size = abs(x).sum(-1, keepdims=True) if norm == "L1" else ops.sqrt((x * x).sum(-1, keepdims=True))
    return ops.where(ops.equal(size, 0), x, x / size)


@rules.rule("OneHotEncoder", 1)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: list[int] | None, cats_strings: list[str] | None, zeros: int
) -> Tensor:
    if cats_strings or not cats_int64s:
        raise InvalidModel(f"the categories of {x} must be in cats_int64s")
    hot = ops.equal(x.to(ops.I64)[..., None], ops.constant(cats_int64s))
    columns = {category: column for column, category in enumerate(cats_int64s)}
    if len(columns) < len(cats_int64s):  # onnxruntime sets only the last column of a category.
        hot = hot & ops.constant(np.isin(np.arange(len(cats_int64s)), list(columns.values())))
    if not zeros:
        require_none(~hot.max(-1), "OneHotEncoder met an unknown category, and zeros=0")
    return hot.to(ops.F32)


@rules.rule("Scaler", 1)
def scaler(x: Tensor, *, offset: list[float] | None, scale: list[float] | None) -> Tensor:
    x = x if x.dtype.is_float else x.to(ops.F32)
    return ((x - _per_feature(offset or [0.0], x, "offset")) * _per_feature(scale or [1.0], x, "scale")).to(
        ops.F32
    )
