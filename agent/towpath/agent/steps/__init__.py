"""The kinds of step. `interface` says what one is, and `kinds` how it is found."""
