"""The command's arguments."""

from argparse import SUPPRESS, ArgumentParser

from django.utils.translation import gettext

from ..operations.traffic import DIMENSIONS


def add_subcommands(parser: ArgumentParser) -> None:
    subcommands = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")

    def subcommand(name: str, summary: str, json: bool = True) -> ArgumentParser:
        added: ArgumentParser = subcommands.add_parser(name, help=summary, description=summary)
        # People put Django's own options last, too.
        for option in "--settings", "--pythonpath":
            added.add_argument(option, default=SUPPRESS, help=SUPPRESS)
        for option in "--no-color", "--force-color":
            added.add_argument(option, action="store_true", default=SUPPRESS, help=SUPPRESS)
        if json:
            added.add_argument("--json", action="store_true", help=gettext("print JSON"))
        return added

    a_client = gettext("an address, a username or a key's value")
    one_limit = gettext("only this limit")

    def whom(added: ArgumentParser) -> None:
        either = added.add_mutually_exclusive_group()
        either.add_argument(
            "--client", help=gettext("an address, a network, a username or a key's value")
        )
        either.add_argument("--group", help=gettext("the members of this auth group"))

    top = subcommand("top", gettext("List the fullest counters, or the heaviest traffic."))
    top.add_argument("--limit", metavar="NAME", help=one_limit)
    top.add_argument("--blocked", action="store_true", help=gettext("only clients with no room"))
    top.add_argument(
        "-n", "--count", type=int, help=gettext("rows: 25, or 1000 as JSON; 0 for all")
    )
    top.add_argument("--watch", action="store_true", help=gettext("keep refreshing, with totals"))
    top.add_argument("--by", choices=DIMENSIONS, help=gettext("list the sources of all traffic"))
    top.add_argument(
        "--minutes", type=int, choices=(5, 60), help=gettext("with --by: how far back; 5 if unset")
    )

    show = subcommand("show", gettext("Show a client's use of every limit."))
    show.add_argument("client", help=a_client)

    reset = subcommand("reset", gettext("Forget the hits and bans of a client, or of a limit."))
    reset.add_argument("client", nargs="?", help=a_client)
    reset.add_argument("--limit", metavar="NAME", help=one_limit)

    subcommand("status", gettext("Describe the store. Exits with 1 if it is not healthy."))
    subcommand("list", gettext("List every limit and what is in force for it."))

    explain = subcommand("explain", gettext("Say what would happen to a request."))
    explain.add_argument("path", help=gettext("a path, or a whole URL"))
    explain.add_argument("--method", default="GET")
    explain.add_argument("--address", default="127.0.0.1")
    explain.add_argument("--user", default="", metavar="USERNAME")
    explain.add_argument("--agent", default="", help=gettext("the User-Agent header"))
    explain.add_argument("--header", action="append", default=[], metavar="'NAME: VALUE'")

    override = subcommand("set", gettext("Override a limit's rate or mode."))
    override.add_argument("name")
    override.add_argument("--rate", default="", help="100/m")
    override.add_argument("--mode", default="", help="enforce, watch, off")
    end = override.add_mutually_exclusive_group()
    end.add_argument("--for", dest="duration", help="2h")
    end.add_argument("--until", metavar="TIME", help="2030-01-31T18:00")
    whom(override)
    override.add_argument("--reason", default="")

    unset = subcommand("unset", gettext("Remove an override."))
    unset.add_argument("name")
    whom(unset)

    subcommand("export", gettext("Print the stored rules and overrides as JSON."), json=False)

    load = subcommand("import", gettext("Apply a file that export wrote, all of it or none."))
    load.add_argument("file", help=gettext("or - for standard input"))
    load.add_argument("--dry-run", action="store_true", help=gettext("only print the difference"))
    load.add_argument("--prune", action="store_true", help=gettext("delete what the file lacks"))

    replay = subcommand("replay", gettext("Try rates, or the site's rules, on access logs."))
    replay.add_argument("files", nargs="+", metavar="FILE", help=gettext("plain or gzip, or -"))
    replay.add_argument("--rate", action="append", default=[], help=gettext("may be repeated"))
    replay.add_argument("--path", help=gettext("only requests to this path, like /api/*"))
