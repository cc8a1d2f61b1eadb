"""`trimtab advise`: the bookings that the recorded usage suggests, and what they would free."""
