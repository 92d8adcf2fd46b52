name: nin
dropout: 0.5
