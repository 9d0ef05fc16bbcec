"""The level of the ground, from an elevation model."""

import math
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError
from rasterio.errors import RasterioError

from edge.errors import InputError

_STEPS = np.array([(east, north) for east in (-1, 0, 1) for north in (-1, 0, 1)], float)
_METRES = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("us survey foot", "us-ft", "ftus", "foot_us"), 1200 / 3937),
}
#: No land lies outside these, so such a value is a file's unstated mark for no data.
_LOWEST_M, _HIGHEST_M = -450.0, 8900.0


class Terrain:
    """A one-band raster of heights above sea level, in any CRS."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with rasterio.open(path) as raster:
                if not raster.crs or raster.count != 1 or raster.transform.is_degenerate:
                    raise InputError(f"{path} is no elevation model, which has one band and a CRS.")
                crs = CRS(raster.crs.to_wkt())
                self._to_map = Transformer.from_crs(4326, crs.to_2d(), always_xy=True)
                metres = self._unit_m(crs, raster.units[0] or "")
                self._scale, self._offset = raster.scales[0] * metres, raster.offsets[0] * metres
        except (RasterioError, ProjError) as error:
            raise InputError(f"{path} cannot be read as an elevation model: {error}") from None

    def plane(self, longitude_deg: float, latitude_deg: float, reach_m: float) -> np.ndarray | None:
        """The ground's level and its rise per metre east and north, within reach; None off the model."""
        offsets_m, count = _STEPS * reach_m, len(_STEPS)
        bearings_deg, distances_m = np.degrees(np.arctan2(*offsets_m.T)), np.hypot(*offsets_m.T)
        places = Geod(ellps="WGS84").fwd(
            np.full(count, longitude_deg), np.full(count, latitude_deg), bearings_deg, distances_m
        )
        try:
            with rasterio.open(self.path) as raster:
                points = zip(*self._to_map.transform(*places[:2]), strict=True)
                levels_m = np.array([self._level_m(raster, x, y) for x, y in points])
        except RasterioError as error:
            raise InputError(f"{self.path} cannot be read: {error}") from None
        if (is_known := np.isfinite(levels_m)).sum() < 4:
            return None
        return np.linalg.lstsq(np.c_[np.ones(count), offsets_m][is_known], levels_m[is_known], rcond=None)[0]

    def _unit_m(self, crs: CRS, unit: str) -> float:
        if unit.casefold() in _METRES:
            return _METRES[unit.casefold()]
        if vertical := [axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"]:
            return vertical[0]
        # On a map in feet, the heights are as often feet as metres.
        if unit or (crs.is_projected and crs.axis_info[0].unit_conversion_factor != 1):
            raise InputError(
                f"{self.path} does not say whether its heights are metres or feet. "
                "Name the unit with `gdal_edit.py -units m`, or `-units ft`."
            )
        return 1.0

    def _level_m(self, raster: rasterio.DatasetReader, x: float, y: float) -> float:
        """Interpolated, since a 30 m cell is as wide as a frame."""
        a, b, c, d, e, f = (~raster.transform)[:6]
        column, row = a * x + b * y + c, d * x + e * y + f
        if not (0 <= column < raster.width and 0 <= row < raster.height):
            return math.nan
        column, row = max(column - 0.5, 0), max(row - 0.5, 0)
        window = (
            (int(row), min(int(row) + 2, raster.height)),
            (int(column), min(int(column) + 2, raster.width)),
        )
        cells = (
            raster.read(1, window=window, masked=True).astype(float).filled(np.nan) * self._scale
            + self._offset
        )
        if not ((cells > _LOWEST_M) & (cells < _HIGHEST_M)).all():
            return math.nan
        across = cells[:, 0] + (cells[:, -1] - cells[:, 0]) * (column % 1)
        return float(across[0] + (across[-1] - across[0]) * (row % 1))
