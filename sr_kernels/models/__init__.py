"""The networks, their names and their files."""

from .checkpoints import load_model, save_model
from .eimdn import EIMDN
from .fecan import FECAN
from .imdn import IMDN
from .network import Network
from .registry import create_model, list_models

__all__ = ["EIMDN", "FECAN", "IMDN", "Network", "create_model", "list_models", "load_model", "save_model"]
