"""The parts of a model spec that sampling and export share."""
