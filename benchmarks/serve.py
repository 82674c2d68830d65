"""With the arguments MODEL CALLS, makes the pickled calls twice, and loads only the runtime that the file needs."""

from __future__ import annotations

import pickle
import sys
from pathlib import Path
from typing import Any


def open_session(path: str, threads: int) -> Any:
    if path.endswith(".vmfb"):
        import tmpatch

        return tmpatch.Session(path, threads)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Or its idle threads would take the cores from the other side's next turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


if __name__ == "__main__":
    session = open_session(sys.argv[1], 1)
    for feeds in 2 * pickle.loads(Path(sys.argv[2]).read_bytes()):
        session.run(None, feeds)
