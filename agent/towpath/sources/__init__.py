"""Git mirrors and exports."""
