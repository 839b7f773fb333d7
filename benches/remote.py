"""The weather store from a server on loopback that answers late, as a distant bucket does.

latticeql is timed as a whole process, and tensorstore from opening the array.
"""

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts
from aiohttp import web
from harness import Bench, duration, timed

DELAY_S = 0.03
RUNS = 5
MEANS = "SELECT lat, lon, avg(t2m) AS m FROM w GROUP BY 1, 2"
WEEKS = "SELECT max(t2m) OVER (PARTITION BY lat, lon ORDER BY time ROWS 27 PRECEDING) AS m FROM w"


def greatest_anomaly(array: Any) -> Any:
    t2m = array.read().result()
    return (t2m.max(0) - t2m.mean(0)).max()


WORK: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "Mean map": (f"SELECT max(m) FROM ({MEANS})", lambda a: a.read().result().mean(0).max()),
    "A point's series": (
        "SELECT max(t2m) FROM w WHERE lat = 0 AND lon = 0",
        lambda a: a[:, 60, 0].read().result().max(),
    ),
    "Running maximum": (f"SELECT max(m) FROM ({WEEKS})", lambda a: a.read().result().max()),
    "Anomaly": (f"SELECT max(t2m - m) FROM w JOIN ({MEANS}) n USING (lat, lon)", greatest_anomaly),
}


def serve(folder: Path, requests: list[str]) -> str:
    """Starts a server that notes each request, and gives its URL."""

    async def late(request: web.Request, handler: Any) -> Any:
        requests.append(f"{request.method} {request.path}")
        await asyncio.sleep(DELAY_S)
        return await handler(request)

    app = web.Application(middlewares=[web.middleware(late)])
    app.router.add_static("/", folder)
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


def in_tensorstore(store: str, work: Callable[[Any], Any]) -> Any:
    return work(ts.open({"driver": "zarr", "kvstore": f"{store}/t2m"}).result())


def queries(bench: Bench) -> None:
    requests: list[str] = []
    store = f"{serve(bench.folder / 'scale1', requests)}/weather.zarr"
    table = f"CREATE EXTERNAL TABLE w STORED AS ZARR LOCATION '{store}'"
    columns = "| Work | latticeql | Requests | tensorstore | Ratio |"
    bench.write("", "### From afar", "", columns, "|---|--:|--:|--:|--:|")
    for work, (sql, peer) in WORK.items():
        requests.clear()
        ours, found = timed(partial(bench.answer, table, sql), RUNS)
        asked = len(requests) // RUNS
        theirs, expected = timed(partial(in_tensorstore, store, peer), RUNS)
        np.testing.assert_allclose(found[0], expected, rtol=2e-4, err_msg=work)
        cells = [work, duration(ours.ms), str(asked), duration(theirs.ms)]
        bench.write(f"| {' | '.join(cells)} | {ours.ms / theirs.ms:.2g} |")
