"""`pytest --certify`: proves each kernel that the tests launch. Without the flag, it imports and does nothing."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from certify.capture.session import Session, Settings

_PLACES = "certify_settings"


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


class _Capture:
    """The workers of pytest-xdist write to the folder of the process that started them, which proves it all."""

    def __init__(self, config: pytest.Config, flags: str) -> None:
        import json
        import os
        import shlex

        import click

        from certify.capture.session import Session, Settings, spooled
        from certify.cli.trace import Tracing, trace
        from certify.diagnostics.errors import InputError

        self._stack, self._text = ExitStack(), ""
        config.add_cleanup(self._stack.close)
        self._tracing: Tracing | None = None
        if "PYTEST_XDIST_WORKER" in os.environ and _PLACES in os.environ:
            self._settings: Settings = Settings(**json.loads(os.environ[_PLACES]))
        else:
            try:
                self._tracing = trace.main(
                    [*shlex.split(flags), "--", "pytest"], "--certify-flags", standalone_mode=False, obj=Tracing
                )
            except (click.ClickException, InputError, ValueError) as error:
                raise pytest.UsageError(
                    f"--certify-flags: {getattr(error, 'format_message', error.__str__)()}"
                ) from None
            if not isinstance(self._tracing, Tracing):
                raise pytest.UsageError("--certify-flags: these flags prove nothing")
            self._settings = self._stack.enter_context(self._tracing.settings())
            self._stack.enter_context(pytest.MonkeyPatch.context()).setenv(_PLACES, self._settings.encoded())
        self._session: Session = self._stack.enter_context(Session(spooled(self._settings), self._settings))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        """With no GPU, a test can go only as far as its first look at a value."""
        from certify.capture.session import users_line

        try:
            yield
        except RuntimeError as error:
            if type(error).__name__ != "NeedsValuesError":
                raise
            self._session.recorder.gap(str(error), "run it on a machine with a GPU", users_line(error.__traceback__))
            pytest.skip("it needs the values of a tensor, and there is no GPU")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Tests that fail keep their exit status. Otherwise it is that of `certify check`."""
        self._session.close()
        if self._tracing is None or session.config.option.collectonly or exitstatus not in (0, 1):
            return
        import io
        from contextlib import redirect_stdout

        from certify.api.captured.captures import gathered
        from certify.diagnostics.errors import InputError
        from certify.report.excerpts import draw_error

        try:
            with redirect_stdout(shown := io.StringIO()):
                status = self._tracing.conclude(gathered(self._settings), "pytest")
            self._text = shown.getvalue()
        except InputError as error:
            self._text, status = draw_error(error), 2
        session.exitstatus = exitstatus or status

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._text:
            terminalreporter.section("certify")
            terminalreporter.write(self._text)
