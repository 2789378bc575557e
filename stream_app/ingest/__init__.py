"""Bytes in, events out, for every format. Nothing here does I/O."""
