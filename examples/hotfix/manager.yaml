apiVersion: towpath/v1
kind: Identity
metadata: {name: kiosk-manager}
spec:
  keys: ["ed25519:BLSvrcuSRxUN8XQhiWdBLYUa0Tph5dl0MsVnkpcG/kE="]      # run.sh makes a new one
  groups: [kiosk-managers]
  roles: [{role: approve, apps: [kiosk], environments: [prod]}]
