"""What any part may need of its machine: private files, name lookups, TLS's trust, timers and imports."""
