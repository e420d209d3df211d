apiVersion: v2
name: muster
description: A Kubernetes scheduler for ML training
type: application
version: 0.1.0
appVersion: 0.1.0
