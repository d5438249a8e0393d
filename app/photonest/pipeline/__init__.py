"""The build pipeline from an experiment file to verified firmware, in resumable stages."""
