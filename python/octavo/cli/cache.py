"""`octavo cache`."""

import argparse
import time

from octavo.cli.arguments import add_json
from octavo.cli.output import print_json, say
from octavo.cli.tables import print_table
from octavo.files.staging import remove_abandoned
from octavo.runtime import cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "clear"], default="list", help="the default is list")
    add_json(parser)
    parser.set_defaults(run=run)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _when(item: cache.Usage) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(item.last_used))


def run(arguments: argparse.Namespace) -> int:
    folder, bound, found = cache.folder(), cache.most_bytes(), []
    if folder:
        remove_abandoned(folder)
        cache.drop_orphans(folder)
        found = cache.usage(folder)
    total = f"{len(found)} {'entry' if len(found) == 1 else 'entries'}, {_megabytes(sum(x.size for x in found))}"
    clears = arguments.action == "clear"
    for entry in cache.entries(folder) if folder and clears else ():
        cache.remove(entry)
    if arguments.json:
        listed = [{"model": item.source, "bytes": item.size, "last_used": item.last_used} for item in found]
        print_json({"folder": folder and str(folder), "most_bytes": bound, "entries": [] if clears else listed})
    elif not folder:
        say("The cache is off. To use it, set OCTAVO_CACHE to a folder.")
    elif clears:
        say(f"Removed {total}, from {folder}.")
    else:
        if found:
            rows = [(item.source or "(damaged)", _megabytes(item.size), _when(item)) for item in found]
            print_table(("model", "size", "last used"), rows, ("size",))
        say(f"{folder}: {total} of at most {_megabytes(bound)}.")
    return 0
