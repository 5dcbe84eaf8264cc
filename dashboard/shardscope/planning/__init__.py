"""The Plan, and the questions answered from it: memory, search, fixes, diagnosis."""
