"""The `util` ops that `iree-import-onnx` writes for external weights. torch-mlir lacks that dialect."""

from __future__ import annotations

import re

_SYMBOL = rb'@(?:"(?:[^"\\\n]|\\.)*"|[\w$.-]+)'
_TENSOR = rb"tensor<[\w?]*(?:<\w+>)?>"
_GLOBAL = re.compile(
    rb"util\.global +(?P<visibility>private|public) +(?P<symbol>%b) *= *"
    rb"(?P<value>#(?:stream|flow)\.parameter\.named<.*?> *: *(?P<type>%b))" % (_SYMBOL, _TENSOR)
)
_LOAD = re.compile(
    rb"= *util\.global\.load +(?P<immutable>immutable +)?(?P<symbol>%b) *: *(?P<type>%b)" % (_SYMBOL, _TENSOR)
)


def has_external_weights(content: bytes) -> bool:
    return b".parameter.named<" in content


def in_generic_form(text: bytes) -> bytes:
    """Any parser reads that form, IREE's too. Each op stays on its line."""

    def declaration(found: re.Match[bytes]) -> bytes:
        name = found["symbol"][1:]
        return (
            b'"util.global"() {initial_value = %b, sym_name = %b, sym_visibility = "%b", type = %b} : () -> ()'
            % (
                found["value"],
                name if name.startswith(b'"') else b'"%b"' % name,
                found["visibility"],
                found["type"],
            )
        )

    def load(found: re.Match[bytes]) -> bytes:
        immutable = b", is_immutable" if found["immutable"] else b""
        return b'= "util.global.load"() {global = %b%b} : () -> %b' % (
            found["symbol"],
            immutable,
            found["type"],
        )

    return _LOAD.sub(load, _GLOBAL.sub(declaration, text))
