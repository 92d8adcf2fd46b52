# Your own images, one subfolder per class: data=folder data.path=FOLDER
# Or with their labels in a table: data=folder data.path=FOLDER data.labels=labels.csv
name: folder
path: ???
