"""Safe forms for NumPy's random generators and SciPy's frozen distributions.

A generator's own pickle calls a class that it is given, and a distribution's runs `exec` on a string in its state.
"""

import sys
from typing import Any

from .errors import never_allowed

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_MT19937_WORDS = 624
_PHILOX_WORDS = 4


def reduce(value: Any) -> Any:
    module, name = str(type(value).__module__), type(value).__name__
    if module.startswith("numpy.random"):
        if name == "Generator":
            return generator, (value.bit_generator,)
        if name == "RandomState":
            return random_state, (value.get_state(legacy=False),)
        if name == "SeedSequence":
            return seed_sequence, (value.state,)
        if name in _BIT_GENERATORS:
            return bit_generator, (value.state, value._seed_seq)
    elif module.startswith("scipy.stats") and name in ("rv_continuous_frozen", "rv_discrete_frozen"):
        family: Any = vars(sys.modules["scipy.stats"]).get(value.dist.name)
        if family is not None and type(family) is type(value.dist):
            shares_global_state = value.random_state is sys.modules["numpy.random"].mtrand._rand
            seed = None if shares_global_state else value.random_state
            return distribution, (value.dist.name, value.args, value.kwds, seed)
    return NotImplemented


def seed_sequence(state: dict[str, Any]) -> Any:
    from numpy import random

    return random.SeedSequence(**state)


def bit_generator(state: dict[str, Any], seeds: Any = None) -> Any:
    from numpy import random

    name = state["bit_generator"]
    if name not in _BIT_GENERATORS:
        raise never_allowed(f"passes {name!r} off as a bit generator")
    # NumPy reads at these positions without checking them.
    if name == "MT19937":
        _check_position(state["state"]["pos"], _MT19937_WORDS)
    if name == "Philox":
        _check_position(state["buffer_pos"], _PHILOX_WORDS)
    made = getattr(random, name)(seeds if type(seeds) is random.SeedSequence else 0)
    made.state = state
    return made


def generator(bits: Any) -> Any:
    from numpy import random

    if not isinstance(bits, random.BitGenerator):
        raise TypeError("a generator has no bit generator")
    return random.Generator(bits)


def random_state(state: dict[str, Any]) -> Any:
    from numpy import random

    made = random.RandomState(bit_generator(state))
    made.set_state(state)
    return made


def distribution(name: str, args: tuple[Any, ...], keywords: dict[str, Any], seed: Any) -> Any:
    from scipy import stats

    family = vars(stats).get(name)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise never_allowed(f"passes scipy.stats.{name} off as a distribution")
    frozen = family(*args, **keywords)
    frozen.random_state = seed
    return frozen


def _check_position(position: object, last: int) -> None:
    if type(position) is not int or not 0 <= position <= last:
        raise ValueError("a random generator points outside its state")
