"""lit's configuration. `--param output=DIR` says where temporary files go."""

import os
import sys
import sysconfig

import lit.formats

config = globals()["config"]
lit_config = globals()["lit_config"]

config.name = "tmpatch"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".onnxtxt", ".test"]
config.excludes = ["Inputs", "Output"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params.get("output", config.test_source_root)

# The tools are those of the Python that runs lit, whether or not its environment is activated.
tool_folders = [os.path.dirname(sys.executable), sysconfig.get_path("scripts")]
config.environment["PATH"] = os.pathsep.join([*tool_folders, config.environment.get("PATH", "")])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.substitutions += [
    (r"\bFileCheck\b", "filecheck"),
    ("%python", f'"{sys.executable}"'),
    ("%formulas", f'"{sys.executable}" "{config.test_source_root}/formulas.py"'),
]
