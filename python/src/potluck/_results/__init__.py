"""Carries a call's result or exception from a host to the caller, who does not trust the host.

The host writes a pickle (`dumping`). The caller hands it to `pickle` only if it is nothing but built-in data (`plain`).
Any other is read opcode by opcode (`reading`), and each object in it is made (`building`) as far as the rule for its
name permits (`allow_list`).
"""

from .definitions import name_repeatably, note_sent
from .dumping import dump
from .errors import DamagedResult, UntrustedResult
from .failures import dump_exception
from .loader import Loader

__all__ = ["DamagedResult", "Loader", "UntrustedResult", "dump", "dump_exception", "name_repeatably", "note_sent"]
