#!/bin/sh
# A component as OpenDevStack lays it out: an OpenShift Template, parameter files, <project>-<environment>.
. "$(dirname "$0")/../lib.sh"
begin clinic
api=registry.example.com/$name-cd/api
towpath configure -f pipeline.yaml

chapter "Build 41 goes through dev to test"
build "$api:41"
towpath release "$name-api" 41 --image "api=$api:41" --build-url https://jenkins.example.com/job/api/41 --wait

chapter "It is promoted to prod, on another cluster"
towpath promote "$name-api" 41 --env prod --wait
towpath trace deployment/api --namespace "$name-prod" --context eu

chapter "Build 42 follows, and each generated session key stays"
build "$api:42"
towpath release "$name-api" 42 --image "api=$api:42" --wait
show "lab/$name-dev" "lab/$name-test" "eu/$name-prod"
