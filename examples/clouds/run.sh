#!/bin/sh
# Three test clouds: always for main, release branches and tags, by choice for trusted commits, else never.
. "$(dirname "$0")/../lib.sh"
begin beacon
web=registry.example.com/$name/web
everywhere="us/$name eu/$name ap/$name lab/$name"

# ci VERSION REF [FLAG]...: what the build of a new commit on REF does.
ci() {
  version=$1 ref=$2 sha=$(echo "$1" | git hash-object --stdin)
  shift 2
  build "$web:$version"
  towpath release "$name" "$version" --image "$web:$version" --origin-ref "$ref" --origin-commit "$sha" "$@"
}

new_key committer
towpath configure -f pipeline.yaml -f committer.yaml
build "registry.example.com/$name/e2e:1"

chapter "Three builds arrive together, and each is tested in every cloud"
ci main-1 main
ci rel-1 release/2.x
ci v2.0.1 tags/v2.0.1 --wait --until preview
show $everywhere

chapter "A scratch branch runs nowhere, so its build cannot pass"
exits 1 ci scratch-1 scratch/idea --wait --until any:aws,azure,gcp

chapter "A contributor's commit waits until a committer vouches for it"
ci contrib-1 contrib/faster
exits 1 towpath promote "$name" contrib-1 --env azure

chapter "Once trusted, it runs in the cloud that was chosen, and one is enough"
as committer towpath trust "$name" "$sha"
towpath promote "$name" contrib-1 --env azure --wait --until preview
show $everywhere

chapter "A further push is blocked again, even for an admin"
ci contrib-2 contrib/faster
exits 1 towpath promote "$name" contrib-2 --env azure --override --reason "in a hurry"
