"""A transducer (RNN-T) speech recogniser with its own half-precision loss."""
