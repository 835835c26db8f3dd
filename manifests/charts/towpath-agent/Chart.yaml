apiVersion: v2
name: towpath-agent
description: The agent of one cluster, which joins a Towpath hub by invitation
version: 0.5.0
appVersion: "0.5.0"
kubeVersion: ">=1.28.0-0"
