#!/bin/sh
# One of three production clusters fails its check, and all three end on the previous release.
. "$(dirname "$0")/../lib.sh"
begin ledger
images=registry.example.com/$name
towpath configure -f pipeline.yaml

chapter "1.0 passes its check everywhere"
for image in web check-us check-eu check-ap; do build "$images/$image:1.0"; done
towpath release "$name" 1.0 --image "$images/web:1.0" --wait

chapter "2.0 passes in us and eu, and fails in ap"
for image in web check-us check-eu; do build "$images/$image:2.0"; done
build "$images/check-ap:2.0" crash
exits 1 towpath release "$name" 2.0 --image "$images/web:2.0" --wait
show "us/$name" "eu/$name" "ap/$name"
