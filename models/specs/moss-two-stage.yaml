# The Antarctic moss study's two-stage model: XGBoost's prediction is a further input of the U-Net.
#   swath export xgboost.json --spec moss-trees.yaml -o moss.swath
#   swath export unet.onnx --spec moss-two-stage.yaml -o moss-two-stage.swath
name: moss-two-stage
first_stage: moss.swath  # beside this file
classes: [healthy-moss, stressed-moss, moribund-moss, lichen, non-vegetation]
targets: [healthy-moss, stressed-moss, moribund-moss]  # outlined as patches
imagery: reflectance
features:  # an example: list your own, in the order of the input's channels
  - blue
  - green
  - red
  - rededge
  - nir
  - thermal
  - GNDVI
  - MSAVI: MSAVI_MOSS
  - LCI
  - GRVI: GRVI_MOSS
  - RGI
  - NDRE
  - EVI
  - SIPI
  - PREDICTION: first_class + 1  # the study's label rasters count from 1
network:
  tile_px: 128
