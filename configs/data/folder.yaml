# Your own images, one subfolder per class: data=folder data.path=FOLDER
name: folder
path: ???
