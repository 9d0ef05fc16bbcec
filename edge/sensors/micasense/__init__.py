"""MicaSense RedEdge and Altum captures, from the camera's own files to aligned reflectance."""

from edge.sensors.micasense.calibrator import Calibrator, Verdict
from edge.sensors.micasense.capture import BandFile, Capture, IncompleteError
from edge.sensors.micasense.card import CaptureFiles, find_captures, is_micasense, read_capture
from edge.sensors.micasense.description import describe
from edge.sensors.micasense.single import calibrated, find_panel
from edge.sensors.micasense.warp import warm_up

__all__ = [
    "BandFile",
    "Calibrator",
    "Capture",
    "CaptureFiles",
    "IncompleteError",
    "Verdict",
    "calibrated",
    "describe",
    "find_captures",
    "find_panel",
    "is_micasense",
    "read_capture",
    "warm_up",
]
