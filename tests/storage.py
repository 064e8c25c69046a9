"""Files in tests/stored, which every later release must open. None is ever rewritten or removed.

To add one, call `opened(name, make)` in a test and run that once with FASTLOSS_STORE=1. Then
compare what it returns with numbers written in the test.
"""

import io
import os
import pickle
import pickletools
from pathlib import Path

FOLDER = Path(__file__).parent / "stored"


def private_names(data):
    """The private names of fastloss in a pickle, as a module, a class or a plain string."""
    texts = [argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)]
    found = {text for text in texts if text.startswith("fastloss.") and "._" in text}

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            path = f"{module}.{name}"
            if module.partition(".")[0] == "fastloss" and "._" in path:
                found.add(path)
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    return found


def opened(name, make, format=1):
    """The object stored as `name`. Neither the file nor a pickle of `make()` has a private name."""
    path, today = FOLDER / f"{name}.v{format}.pickle", pickle.dumps(make(), protocol=5)
    assert not private_names(today)
    if os.environ.get("FASTLOSS_STORE") and not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(today)
    data = path.read_bytes()
    assert not private_names(data)
    return pickle.loads(data)
