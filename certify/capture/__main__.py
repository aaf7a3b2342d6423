"""The process in which a solution and its reference run. It is given the settings and their two files."""

import gc
import json
import os
import sys

if __name__ == "__main__":
    gc.set_threshold(200_000)  # Collections take a fifth of the time that PyTorch needs to load.
    sys.dont_write_bytecode = True
    from certify.capture.session import Settings
    from certify.capture.solutions import main

    main(Settings(**json.loads(sys.argv[1])), (sys.argv[2], sys.argv[3]))
    sys.stdout.flush()
    os._exit(0)  # PyTorch takes half a second to shut down.
