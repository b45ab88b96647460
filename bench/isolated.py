"""Runs a part of the benchmark, with all that it starts, in a network that has only loopback."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator

from measure import Bench, Row

# Put before a command.
OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run(part: Callable[[Bench], Iterator[Row]], bench: Bench) -> Iterator[Row]:
    command = [*OWN_NETWORK, sys.executable, "-B", __file__]
    done = subprocess.run(command, input=pickle.dumps((part, bench)), stdout=subprocess.PIPE, check=True)
    yield from pickle.loads(done.stdout)


if __name__ == "__main__":
    part, bench = pickle.load(sys.stdin.buffer)
    pickle.dump(list(part(bench)), sys.stdout.buffer)
