"""The history of usage as the recorder keeps it in Redis, how to read it, and the sizes learnt from it."""
