"""The logger `baracuda`, which BARACUDA_LOG sends to standard error."""

import logging
import os
import warnings

log = logging.getLogger("baracuda")
_LEVELS = {"1": logging.DEBUG, "debug": logging.DEBUG, "info": logging.INFO}


def _configure(setting: str) -> None:
    if setting in ("", "0"):
        return
    if setting not in _LEVELS:
        warnings.warn(f"BARACUDA_LOG is {setting!r}; use 1, debug or info", stacklevel=1)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("baracuda: %(message)s"))
    log.addHandler(handler)
    log.setLevel(_LEVELS.get(setting, logging.DEBUG))
    log.propagate = False


_configure(os.environ.get("BARACUDA_LOG", "").lower())
