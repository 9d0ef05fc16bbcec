# The Antarctic moss study's XGBoost: five bands, their four statistics and eight indices, a pixel at a time.
# Its label rasters number these classes 1 to 5.
name: moss
classes: [healthy-moss, stressed-moss, moribund-moss, lichen, non-vegetation]
targets: [healthy-moss, stressed-moss, moribund-moss]  # outlined as patches
imagery: reflectance
features:
  - blue
  - green
  - red
  - rededge
  - nir
  - BAND_MEAN
  - BAND_VAR
  - BAND_SKEW
  - BAND_KURT
  - GNDVI
  - MSAVI: MSAVI_MOSS  # as the study prints it; plain MSAVI is the usual formula
  - LCI
  - GRVI: GRVI_MOSS  # likewise
  - RGI
  - NDRE
  - EVI
  - SIPI
