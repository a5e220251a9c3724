"""The templates' graphs, and saving them as the browser does."""
