"""The target itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tmpatch import TmpatchError, TosaBackend
from tmpatch_passes.targets.dataflow import dataflow
from tmpatch_passes.targets.tosa.passes.division import divide_exactly
from tmpatch_passes.targets.tosa.passes.integers import compute_in_integers

_FROM_TORCH = "torch-backend-to-tosa-backend-pipeline"
# The whole pipeline ends by checking that no torch op is left.
_PARTLY_FROM_TORCH = (
    "func.func(torch-fuse-quantized-ops,"
    "convert-torch-to-tosa{require-full-tosa-conversion=false},canonicalize,cse)"
)
_TO_LINALG = (
    "func.func(tosa-to-arith,tosa-to-scf,tosa-optional-decompositions,tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-tensor,tosa-to-arith{include-apply-rescale=true}),canonicalize"
)
_USUAL_EXTENSIONS = {
    "pro_int": ("int16", "int4", "int64", "doubleround", "dynamic", "controlflow"),
    "pro_fp": ("bf16", "fp8e4m3", "fp8e5m2", "int64", "dynamic", "controlflow"),
}
_OPTIONS = {
    "validate": True,
    "specification": "1.1.draft",
    "level": "none",
    "profiles": ("pro_int", "pro_fp"),
    "extensions": ("usual",),
}


def _backend(options: Mapping[str, Any]) -> TosaBackend:
    backend = TosaBackend(
        runner=options["runner"],
        has_floats="pro_fp" in options["profiles"],
        to_torch=dataflow.backend.to_torch,
        short_to_torch=dataflow.backend.short_to_torch,
        from_torch=_FROM_TORCH,
        to_linalg=_TO_LINALG,
    )
    if options["partial"]:
        return replace(backend, from_torch=_PARTLY_FROM_TORCH, is_partial=True)
    return replace(backend, validation=_validation(options) if options["validate"] else "")


def _validation(options: Mapping[str, Any]) -> str:
    profiles, extensions = options["profiles"], options["extensions"]
    if not profiles or set(profiles) - _USUAL_EXTENSIONS.keys():
        raise TmpatchError(
            f"TOSA's profiles are {' and '.join(_USUAL_EXTENSIONS)}, not {'+'.join(profiles)!r}"
        )
    if extensions == ("usual",):
        usual = {each for profile in profiles for each in _USUAL_EXTENSIONS[profile]}
        extensions = sorted(usual - {"int64"} if options["specification"] == "1.0" else usual)
    settings = {
        "specification_version": [options["specification"]],
        "level": [options["level"]],
        "profiles": profiles,
        "extensions": extensions,
    }
    for word in (word for words in settings.values() for word in words):
        if not word.replace("_", "").replace(".", "").isalnum():
            raise TmpatchError(f"{word!r} is no version, level, profile or extension of TOSA")
    spelt = " ".join(f"{name}={','.join(words)}" for name, words in settings.items() if words)
    return f"tosa-attach-target{{{spelt}}},tosa-validate{{strict-op-spec-alignment=true}}"


tosa = dataflow.derive(
    "tosa",
    summary="TOSA, by torch-mlir",
    backend=_backend,
    options=_OPTIONS,
    without=dataflow.passes,
    passes=[compute_in_integers, *dataflow.passes, divide_exactly],
)
