import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    users = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "HF_HOME", os.environ.get("HF_HOME", f"{users}/huggingface")
        )  # Downloads stay where they are.
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache_folder(_temporary_cache):
    """No test meets a model that another compiled."""
    folder = os.path.join(os.environ["XDG_CACHE_HOME"], os.urandom(8).hex())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", folder)
        yield os.path.join(folder, "tmpatch", "compiled")
