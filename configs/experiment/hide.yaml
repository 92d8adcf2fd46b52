# @package _global_
# Hide one of your pictures in another, of any size and shape
#   jaxtilt experiment=hide cover=cat.jpg secret=map.png save_as=hidden.png    (seconds)
# Expected of two photographs: about 40 dB from the cover, and 38 dB from the secret.
experiment: hide
cover: ???
secret: ???
key: "" # any text; revealing needs the same
save_as: null # a new PNG, WebP, TIFF or BMP file; out/steganogram.png is written anyway
