#!/bin/sh
# A fix for what prod runs gets there by its own route, past newer releases and without disturbing them.
. "$(dirname "$0")/../lib.sh"
begin kiosk
web=registry.example.com/$name/web
worker=registry.example.com/$name/worker
everywhere="lab/$name-dev lab/$name-qa lab/$name-hotfix us/$name"

release_from_main() {
  build "$web:$1"
  build "$worker:$1"
  towpath release "$name" "$1" --image "$web:$1" --image "$worker:$1" --origin-ref main --wait
}

new_key manager
towpath configure -f pipeline.yaml -f manager.yaml

chapter "7 reaches prod"
release_from_main 7
exits 3 towpath promote "$name" 7 --env qa --wait
as manager towpath approve "$name" 7 --env prod --wait

chapter "8 changes the manifests and awaits approval, and dev runs 9"
edit "repos/environments/$name/web.yaml" classic one-click
commit repos/environments "Switch to one-click checkout"
release_from_main 8
exits 3 towpath promote "$name" 8 --env qa --wait
release_from_main 9
show $everywhere

chapter "7.1 is what prod runs, with one image replaced"
build "$web:7.1"
exits 3 towpath release "$name" 7.1 --from prod --image "$web:7.1" --origin-ref hotfix/7.1 --wait
towpath diff "$name" 7.1 --env prod

chapter "It is approved, and dev and qa stay as they were"
as manager towpath approve "$name" 7.1 --env prod --reason "cards are charged twice" --wait
show $everywhere
