memory: 64mb
workers: 2
