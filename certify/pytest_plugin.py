"""`pytest --certify`: proves each kernel that the tests launch. Without the flag, it imports and does nothing."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from certify.cli.trace import Tracing


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("certify")
    group.addoption("--certify", action="store_true", help="Prove each GPU kernel that the tests launch.")
    group.addoption(
        "--certify-flags",
        default="",
        metavar="FLAGS",
        help='Flags of `certify trace`, as in --certify-flags="--dynamic --save json=report.json".',
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A `conftest.py` may already ask for the GPU, or build an extension."""
    if (given := early_config.known_args_namespace).certify or given.certify_flags:
        early_config.pluginmanager.register(_Capture(early_config, given.certify_flags), "certify-capture")


def _parsed(flags: str) -> Tracing:
    import shlex

    import click

    from certify.cli.trace import Tracing, trace
    from certify.diagnostics.errors import InputError

    try:
        parsed = trace.main(
            [*shlex.split(flags), "--", "pytest"], "--certify-flags", standalone_mode=False, obj=Tracing
        )
    except (click.ClickException, InputError, ValueError) as error:
        raise pytest.UsageError(f"--certify-flags: {getattr(error, 'format_message', error.__str__)()}") from None
    if not isinstance(parsed, Tracing):
        raise pytest.UsageError("--certify-flags: these flags prove nothing")
    return parsed


class _Capture:
    """The processes that it starts, the workers of pytest-xdist among them, write to the folder of the first."""

    def __init__(self, config: pytest.Config, flags: str) -> None:
        from certify.capture.session import Session, current, spooled

        self._text, self._hooks = "", ExitStack()
        self._tracing: Tracing | None = None
        if inherited := current():
            self._session = inherited
            return
        from certify.api.captured.captures import variables_for

        config.add_cleanup((folders := ExitStack()).close)
        config.add_cleanup(self._hooks.close)
        self._tracing = _parsed(flags)
        self._settings = folders.enter_context(self._tracing.settings())
        environment = self._hooks.enter_context(pytest.MonkeyPatch.context())
        for name, value in variables_for(self._settings).items():
            environment.setenv(name, value)
        self._session = self._hooks.enter_context(Session(spooled(self._settings), self._settings))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        """With no GPU, a test can go only as far as its first look at a value."""
        try:
            yield
        except RuntimeError as error:
            if "NeedsValuesError" not in (type(error).__name__, type(error.__cause__).__name__):
                raise
            pytest.skip("it needs the values of a tensor, and there is no GPU")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Tests that fail keep their exit status. Otherwise it is that of `certify check`."""
        self._session.recorder.close()
        self._hooks.close()
        if self._tracing is None or session.config.option.collectonly or exitstatus not in (0, 1):
            return
        import io
        from contextlib import redirect_stdout

        from certify.api.captured.captures import gathered
        from certify.cli.trace import announce
        from certify.diagnostics.errors import InputError
        from certify.report.excerpts import draw_error
        from certify.spec.captures import Gap

        capture = gathered(self._settings)
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.line("")
            terminal.flush()
        announce(capture, "the tests ended")
        if exitstatus and not capture.gaps:
            capture.add([Gap("some tests failed, so they may have more launches")])
        try:
            with redirect_stdout(shown := io.StringIO()):
                status = self._tracing.conclude(capture, "pytest")
            self._text = shown.getvalue()
        except InputError as error:
            self._text, status = draw_error(error), 2
        session.exitstatus = exitstatus or status

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._text:
            terminalreporter.section("certify")
            terminalreporter.write(self._text)
