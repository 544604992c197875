"""What editors and notebooks use."""
