"""The part of `shakedown watch` that runs in each rank. It reports facts, and judges nothing."""
