"""The command line: `main` starts it, and `app` holds its commands."""

import lazy_loader

__getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"commands": ["app"], "entry": ["main"]})
STOPPED = "jaxgd: stopped; the same command carries on any unfinished sweep"
