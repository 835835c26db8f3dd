"""The process around the rules: inputs, timers and checkpoints."""
