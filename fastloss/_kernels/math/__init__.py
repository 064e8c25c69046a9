"""Elementary and special functions on one register."""
