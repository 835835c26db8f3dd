#!/bin/sh
# Each region has a qa beside its production, and goes at its own pace.
. "$(dirname "$0")/../lib.sh"
begin compass
web=registry.example.com/$name/web
towpath configure -f pipeline.yaml

chapter "1.0 and then 1.1 go through North America's qa to its production"
for version in 1.0 1.1; do
  build "$web:$version"
  towpath release "$name" $version --image "$web:$version" --wait
done

chapter "Asia-Pacific's production takes nothing that its own qa has not passed"
exits 1 towpath promote "$name" 1.0 --env prod-apac

chapter "1.0 enters that qa, and goes on by itself"
towpath promote "$name" 1.0 --env qa-apac --wait
show "lab/$name-dev" "us/$name-qa" "us/$name" "ap/$name-qa" "ap/$name"
