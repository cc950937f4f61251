apiVersion: v2
name: numafit
description: A NUMA- and CPU-topology-aware scheduler, and its node agent
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # admission policies, and the node's name in a pod's token
