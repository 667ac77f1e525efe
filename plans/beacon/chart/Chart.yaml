apiVersion: v2
name: beacon
description: A small component with custom resources, for the demo and the tests
version: 1.0.0
