name: wrn
depth: 16
width: 1
