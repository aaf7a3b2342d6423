"""Proves GPU kernels correct for every size and thread, or shows a counterexample.

The Python API is the names in `__all__`, here and in `certify.ops`. Every other submodule is private.
"""

__all__ = [
    "InputError",
    "Kernel",
    "NotProvedError",
    "Report",
    "__version__",
    "assert_proved",
    "check",
    "check_call",
    "equiv",
    "load",
]
__version__ = "0.1.0"

TYPE_CHECKING = False  # Not from `typing`: until `__main__` runs, Ctrl-C prints a traceback, so nothing is imported.
if TYPE_CHECKING:
    from certify.api.public import (
        InputError,
        Kernel,
        NotProvedError,
        Report,
        assert_proved,
        check,
        check_call,
        equiv,
        load,
    )
else:

    def __getattr__(name: str) -> object:
        if name == "ops":
            from importlib import import_module

            return import_module("certify.ops")
        if name not in __all__:
            raise AttributeError(f"module 'certify' has no attribute {name!r}")
        from certify.api import public

        return getattr(public, name)

    def __dir__() -> list[str]:
        return __all__
