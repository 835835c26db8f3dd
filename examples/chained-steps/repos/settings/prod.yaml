memory: 1gb
workers: 8
