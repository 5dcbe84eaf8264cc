"""The review file and its exports."""
