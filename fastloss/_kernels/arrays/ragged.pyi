from typing import Any

import numpy as np

def joined(rows: Any, lengths: Any, end: int, excluded: int) -> np.ndarray | None: ...
