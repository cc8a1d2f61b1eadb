"""Right-sizing: bookings that follow usage, slot by slot and without a restart."""
