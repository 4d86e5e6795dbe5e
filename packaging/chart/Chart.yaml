apiVersion: v2
name: exeat
description: An audit-first MCP gateway, alone or as a fleet
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [mcp, gateway, audit]
