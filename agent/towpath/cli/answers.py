"""The coordinator's answer to a request, on the terminal."""

from towpath.cli.options import Format
from towpath.cli.output import ExitCode, show_json
from towpath.cli.screen import line, print_lines
from towpath.model.requests import Answer


def report_answer(answer: Answer, output: Format) -> ExitCode:
    if output is Format.JSON:
        show_json(answer.to_json())
    else:
        print_answer(answer, stderr=not answer.accepted)
    return ExitCode.DONE if answer.accepted else ExitCode.FAILED


def print_answer(answer: Answer, *, stderr: bool) -> None:
    first = line(("" if answer.accepted else "refused: ", "red"), answer.message)
    print_lines([first, *(line(detail, indent=2) for detail in answer.details)], stderr=stderr)
