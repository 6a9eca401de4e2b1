"""What users define: agents, tools, pipelines, budgets and policies."""
