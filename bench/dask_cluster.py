"""Keeps a Dask cluster of two slots up. For each count on stdin, prints how long that many `true` take."""

import subprocess
import sys
import time

from distributed import Client, LocalCluster


def run_true(_: int) -> int:
    return subprocess.run(["true"], check=True).returncode


if __name__ == "__main__":
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        for line in sys.stdin:
            start = time.perf_counter()
            client.gather(client.map(run_true, range(int(line)), pure=False))
            print(time.perf_counter() - start, flush=True)
