"""`tensorloupe desktop install|uninstall`."""

from argparse import ArgumentParser, Namespace

from viewer.desktop import registration


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("install", "uninstall"), help="for the current user only")


def run(arguments: Namespace) -> int:
    print(registration.install() if arguments.action == "install" else registration.uninstall())
    return 0
