# yaml-language-server: $schema=../schemas/profile.schema.json
# One worker process for each core, on loopback. Set `host` to let other machines join.
kind: local
threads: 1
