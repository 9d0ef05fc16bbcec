# The Antarctic moss study's U-Net.
#   swath export unet.onnx --spec moss-unet.yaml -o moss-unet.swath
name: moss-unet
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
network:
  tile_px: 128
  # overlap: 0.3  # blends 128 px tiles as the study did, in twice the time
  # architecture: unet.py:UNet(14, classes=5)  # for a PyTorch file of weights alone
