"""What the user sees of a run: the report, the result panel and the progress bar."""
