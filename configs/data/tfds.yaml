# A set prepared with TFDS: data=tfds data.path=NAME
name: tfds
path: ???
