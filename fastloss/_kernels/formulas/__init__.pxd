# One register's value, gradient and curvature for each loss: no loops, no Python.
