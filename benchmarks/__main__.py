"""Runs the rows and prints their table. A missed goal is a finding; only a row that broke fails the run."""

import argparse
import importlib
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.results import Result
from benchmarks.rows import ROWS
from benchmarks.table import as_table
from towpath.cli.terminal.output import show, tell
from towpath.runtime.lifetime import run_main


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all of: {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, help="instead of each row's own number")
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1, help="of Kafka; by default 1")
    parser.add_argument("--keep", action="store_true", help="keep the folder with the services' logs")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; there are {', '.join(ROWS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more")

    context = Bench(Path(tempfile.mkdtemp(prefix="towpath-bench-")), options.rounds, options.brokers)
    results: list[Result] = []
    broken: list[str] = []
    try:
        run_main(_run(context, [name for name in ROWS if name in (options.rows or ROWS)], results, broken))
    finally:
        context.stop()
        show(as_table(results))
        if broken:
            tell(f"no figures for {', '.join(broken)}")
        if broken or options.keep:
            tell(f"the logs are under {context.folder}")
        else:
            shutil.rmtree(context.folder)
    return 1 if broken else 0


async def _run(context: Bench, names: list[str], results: list[Result], broken: list[str]) -> None:
    for name in names:
        tell(name)
        started = time.monotonic()
        try:
            results += await importlib.import_module(f"benchmarks.rows.{name}").measure(context)
        except Exception:
            traceback.print_exc()
            broken.append(name)
            # What it left running would slow the next row. Its logs would go with the next sandbox.
            context.stop()
            if (sandbox := context.folder / "sandbox").exists():
                sandbox.rename(context.folder / f"sandbox-of-{name}")
        tell(f"  took {time.monotonic() - started:.0f} s")


sys.exit(main())
