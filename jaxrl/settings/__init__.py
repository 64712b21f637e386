"""How keywords are declared and checked."""
