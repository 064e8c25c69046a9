"""`bootstrap`: how resamples are drawn, and how each kind of metric scores them."""
