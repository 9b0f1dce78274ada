"""`shakedown watch` puts this folder on PYTHONPATH, so every Python of the job runs this file.

It starts the checks, and then runs the sitecustomize that it hides. Any version of Python must be
able to read it.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

if sys.version_info >= (3, 8) and os.environ.get("SHAKEDOWN_WATCH"):
    sys.path.insert(0, os.path.dirname(_folder))
    try:
        from shakedown_watch.imports import watch_imports

        watch_imports()
    except Exception as error:
        sys.stderr.write("shakedown: this process is not watched: " + repr(error) + "\n")
    finally:
        del sys.path[0]

_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = _this
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
