"""The table and graph readers."""
