apiVersion: v2
name: atlas
version: 1.0.0
