apiVersion: v2
name: warmfront
description: Warmfront's workers, with Redis, Flower and the cost dashboard
type: application
version: 0.1.0
appVersion: "0.1.0"
