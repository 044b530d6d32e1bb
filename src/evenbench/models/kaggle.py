"""Models on Kaggle, through kagglehub with its own cache and login."""

from __future__ import annotations

import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

from evenbench.errors import InputError, UnavailableError
from evenbench.util.files import typed_path

SCHEME = "kaggle://"
LOGIN = "set KAGGLE_API_TOKEN, or KAGGLE_USERNAME and KAGGLE_KEY"


def login_source() -> str | None:
    """Say where kagglehub would find a login, without reading it."""
    for names in (["KAGGLE_API_TOKEN"], ["KAGGLE_USERNAME", "KAGGLE_KEY"]):
        if all(map(os.environ.get, names)):
            return " and ".join(names)
    folder = typed_path(os.environ.get("KAGGLE_CONFIG_DIR") or "~/.kaggle")
    return next((str(path) for path in (folder / "access_token", folder / "kaggle.json") if path.exists()), None)


def download(name: str, file: str | None = None) -> Path:
    """Download one file of a model or all of them, and return that file or their folder."""
    handle = name.removeprefix(SCHEME)
    parts = re.fullmatch(r"([\w.-]+/[\w.-]+)/(\w+)/[\w.-]+(/\d+)?", handle)
    if not parts:
        raise InputError(f"{name} is not a handle, such as {SCHEME}google/gemma/transformers/7b.")
    page = f"https://www.kaggle.com/models/{parts[1]}"
    if parts[2].lower() == "keras":
        raise InputError(
            f"{name} is a Keras preset, which only Keras loads. Choose a Transformers variation at {page}."
        )
    os.environ.setdefault("KAGGLEHUB_VERBOSITY", "error")
    try:
        with redirect_stdout(sys.stderr):
            import kagglehub

            return Path(kagglehub.model_download(handle, file))
    except ImportError:
        raise InputError("a Kaggle handle needs kagglehub. Install evenbench with the extra [kaggle].") from None
    except Exception as error:  # Its errors share no base.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403):
            raise InputError(f"{name} is gated or private. Accept its licence at {page}, then {LOGIN}.") from None
        if status == 404:
            raise InputError(f"Kaggle has no {file or 'files'} for {handle}. Check the handle at {page}.") from None
        cause = str(error).strip().partition("\n")[0][:300]
        raise UnavailableError(f"{handle} can't be fetched from Kaggle ({cause}). Check the network") from None
