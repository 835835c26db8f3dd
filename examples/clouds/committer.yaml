apiVersion: towpath/v1
kind: Identity
metadata: {name: beacon-committer}
spec:
  keys: ["ed25519:MZRgJ/1Ni/fSbuTgvhnXU191pPy/NtClul3YZOYR670="]      # run.sh makes a new one
  groups: [beacon-committers]
  roles: [{role: approve, apps: [beacon]}]
