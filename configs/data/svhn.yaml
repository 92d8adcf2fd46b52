# SVHN; data.extra=true adds its 531,131 extra training images.
name: svhn
