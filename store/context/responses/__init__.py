"""What comes back from the API: its events, their fold, and how an attempt ended."""
