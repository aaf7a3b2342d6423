"""`certify explain`."""

from __future__ import annotations

import click

from certify.cli.output import show
from certify.diagnostics.errors import InputError
from certify.front.source import suggest

_WIDTH = 80


@click.command()
@click.argument("topic", required=False, metavar="[PROPERTY]")
@click.option("--all", "everything", is_flag=True, help="Print every explanation, as Markdown.")
def explain(topic: str | None, everything: bool) -> None:
    """Say what a property or a verdict means.

    Without a name, list them.
    """
    from certify.report.explanations import TOPICS, page

    if everything:
        show(page())
    elif topic is None:
        show("".join(f"{click.style(name.ljust(12), bold=True)} {about.claim}\n" for name, about in TOPICS.items()))
    elif about := TOPICS.get(topic.lower()):
        show(f"{click.style(topic.lower(), bold=True)}\n\n{about.wrapped(_WIDTH)}\n")
    else:
        hint = suggest(topic, TOPICS) or f"the names are {', '.join(TOPICS)}"
        raise InputError(f"`{topic}` is neither a property nor a verdict", hint=hint)
