#!/bin/sh
# Two components share one EnvironmentSet from a ConfigMap, and its namespaces, and release on their own.
. "$(dirname "$0")/../lib.sh"
begin market
images=registry.example.com/$name
platform="--context lab --namespace $name-platform"

# In an installation, `towpath configure --configmaps … --follow` keeps running and sends each change.
publish_environments() {
  kubectl create configmap environments --from-file environments.yaml --dry-run=client --output yaml $platform |
    kubectl label --local --filename - towpath=documents --output yaml |
    kubectl apply --filename - $platform
  towpath configure --configmaps towpath=documents $platform
}

release() {
  build "$images/$1:$2"
  towpath release "$name-$1" "$2" --image "$images/$1:$2" --wait
}

kubectl --context lab create namespace "$name-platform"
publish_environments
towpath configure -f pipelines.yaml

chapter "Each component has its own releases"
release cart 1.0
release search 4.2
show "lab/$name" "us/$name"

chapter "The platform team adds eu to prod, and both catch up there"
edit environments.yaml "# - {cluster: eu" "- {cluster: eu"
publish_environments
for component in cart search; do
  kubectl --context eu --namespace "$name" wait --for create --timeout 2m "deployment/$component"
  kubectl --context eu --namespace "$name" wait --for condition=Available --timeout 2m "deployment/$component"
done

chapter "The cart moves on alone"
release cart 1.1
show "lab/$name" "us/$name" "eu/$name"
