# Your own arrays: data=npz data.path=FILE.npz
name: npz
path: ???
