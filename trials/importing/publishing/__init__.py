"""The quick second half of an import, which files the staged attempts under a job, tasks and entries."""
