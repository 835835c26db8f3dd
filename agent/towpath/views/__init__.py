"""What people are shown, derived from the journal. No I/O."""
