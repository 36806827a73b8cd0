"""The engines of python_jobs.py. Each counts words, cleans documents, and aggregates and joins a table."""
