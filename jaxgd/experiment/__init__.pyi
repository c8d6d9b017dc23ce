from . import fitted as fitted
from .config.loading import Config as Config
from .config.loading import load as load
from .output.results import Results as Results
from .work.preparing import prepare as prepare
