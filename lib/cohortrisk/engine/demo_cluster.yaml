kind: local
workers: 2
