"""Plain, grouped help. Typer's own imports pydantic, even without Rich, and takes several times as long."""

from collections.abc import Mapping, Sequence
from typing import Any

import typer

Sections = dict[str, list[tuple[str, str]]]


def format_requested_help(
    app: typer.Typer, topics: Mapping[str, Sequence[str]], arguments: Sequence[str]
) -> str | None:
    """Return the help text that `arguments` request, or None. `topics` maps headings to commands."""
    if arguments and "--help" not in arguments:
        return None
    command: Any = typer.main.get_command(app)
    context = command.context_class(command, info_name="photonest")
    for argument in arguments:
        if argument == "--help" or not hasattr(command, "commands"):
            break
        if argument not in command.commands:
            return None  # Typer reports the unknown command.
        command = command.commands[argument]
        context = command.context_class(command, info_name=argument, parent=context)
    formatter = context.make_formatter()
    command.format_usage(context, formatter)
    command.format_help_text(context, formatter)
    sections = _describe_commands(command, {} if context.parent else topics)
    for heading, rows in (sections | _describe_parameters(command, context)).items():
        with formatter.section(heading):
            formatter.write_dl(rows)
    command.format_epilog(context, formatter)
    return formatter.getvalue().rstrip()


def _describe_commands(group: Any, topics: Mapping[str, Sequence[str]]) -> Sections:
    commands = getattr(group, "commands", {})
    summaries = {name: command.help.split("\n\n")[0] for name, command in commands.items()}
    sections = {heading: [(name, summaries.pop(name)) for name in names] for heading, names in topics.items()}
    return sections | ({"Commands": list(summaries.items())} if summaries else {})


def _describe_parameters(command: Any, context: Any) -> Sections:
    sections: Sections = {}
    for parameter in command.get_params(context):
        if record := parameter.get_help_record(context):
            heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
            sections.setdefault(heading, []).append(record)
    return sections
