"""`certify trace` puts this folder first on PYTHONPATH, so that each Python that the command starts runs this."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

_HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]

if (_hidden := PathFinder.find_spec("sitecustomize")) and _hidden.loader:
    sys.modules["sitecustomize"] = module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules["sitecustomize"])

if "CERTIFY_CAPTURE" in os.environ:
    if find_spec("certify"):
        from certify.capture.session import start_from_environment

        start_from_environment()
    else:
        import json

        _folder = json.loads(os.environ["CERTIFY_CAPTURE"])["folder"]
        with open(os.path.join(_folder, f"{os.getpid()}.unseen"), "w", encoding="utf-8") as _file:
            _file.write(sys.executable)
