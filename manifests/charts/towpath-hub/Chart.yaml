apiVersion: v2
name: towpath-hub
description: The coordinator and the web server of Towpath, on a volume or on Kafka
version: 0.5.0
appVersion: "0.5.0"
kubeVersion: ">=1.28.0-0"
