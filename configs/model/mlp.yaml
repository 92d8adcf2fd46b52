name: mlp
hidden: [512, 512, 512]
