#!/bin/sh
# Two deployments with settings from a second repository, then a check. A release locks both repositories.
. "$(dirname "$0")/../lib.sh"
begin depot
images=registry.example.com/$name
towpath configure -f pipeline.yaml

chapter "1.0 installs the cache, then the web server, and is checked in staging"
for image in cache:7 web:1.0 check:1; do build "$images/$image"; done
towpath release "$name" 1.0 --image "$images/web:1.0" --wait

chapter "Both branches move, and prod still gets what staging tested"
edit repos/charts/web/values.yaml light dark
edit repos/charts/cache/values.yaml lru lfu
commit repos/charts "Go dark, and evict by frequency"
edit repos/settings/staging.yaml "workers: 2" "workers: 3"
edit repos/settings/prod.yaml "workers: 8" "workers: 12"
commit repos/settings "Add workers"
towpath promote "$name" 1.0 --env prod --wait
show "lab/$name" "us/$name"

chapter "The next release takes the new commits"
towpath release "$name" 1.1 --wait
show "lab/$name" "us/$name"
