"""The run folder: settings, checkpoints, metrics and results. Its format is in docs/run-folder.md."""
