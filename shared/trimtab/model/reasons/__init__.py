"""Every reason that Trimtab gives, worded in one place."""

from .advice import AdviceWhy
from .base import Reason
from .control import Why
from .data import DataWhy
from .sizes import SizeWhy
from .tasks import TaskWhy
from .tls import TlsWhy

__all__ = ["AdviceWhy", "DataWhy", "Reason", "SizeWhy", "TaskWhy", "TlsWhy", "Why"]
