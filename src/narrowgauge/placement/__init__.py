"""Where a graph's Q/DQ pairs go, so that the runtime that it is tuned for fuses them."""
