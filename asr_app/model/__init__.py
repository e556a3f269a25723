"""The transducer, in plain torch, and the file that stores it."""
