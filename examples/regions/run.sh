#!/bin/sh
# One region takes a release weeks after the others, without another pass through dev and qa.
. "$(dirname "$0")/../lib.sh"
begin atlas
web=registry.example.com/$name/web
everywhere="lab/$name-dev lab/$name-qa us/$name-us us/$name-ca ap/$name"

cp "$sandbox/clusters.yaml" fleet/
kubectl kustomize fleet >clusters.yaml
towpath configure -f clusters.yaml -f pipeline.yaml

chapter "1.0 goes through dev and qa to North America"
build "$web:1.0"
towpath release "$name" 1.0 --image "$web:1.0" --wait
show $everywhere

chapter "Weeks pass: the chart changes, and 1.1 follows"
edit "repos/environments/$name/values.yaml" classic satellite
commit repos/environments "Show satellite maps"
build "$web:1.1"
towpath release "$name" 1.1 --image "$web:1.1" --wait

chapter "Asia-Pacific takes 1.0, as it was tested, with its own settings"
towpath promote "$name" 1.0 --env prod-apac --wait
show $everywhere
towpath status "$name"
