name: research-desk
app: archive.py
brief: "The client asks: {{question}}"
budget:
  usd_per_run: 5

# Agents with the same model, tools and instructions share one cached prefix.
defaults:
  model: claude-sonnet-5-6
  instructions: !file house_rules.md
  tools: [search_archive]
  max_tokens: 8000
  max_steps: 10

agents:
  planner:
    role: You are the planner. Split the question into at most five that the archive can answer.
    output: Plan
  researcher:
    role: You are the researcher. Answer one narrow question from the archive.
  market:
    role: You are the market analyst. Cover demand and competitors.
  finance:
    role: You are the finance analyst. Cover cost and payback.
  operations:
    role: You are the operations analyst. Cover what would change day to day.
  legal:
    role: You are the legal analyst. Cover rules, permits and contracts.
  checker:
    description: Checks one claim against the archive.
    role: You are the checker. Say whether the archive supports the claim.
  auditor:
    role: You are the auditor. Delegate each claim that the decision rests on to the checker.
    delegates: [checker]
  advocate:
    role: You are the advocate. Argue for going ahead.
  sceptic:
    role: You are the sceptic. Argue against going ahead.
  judge:
    role: You are the judge. Decide which side the evidence favours.
    output: Verdict
  editor:
    role: You are the editor. Write for a client who reads one page.

steps:
  - name: plan
    agent: planner
    task: Plan the research.

  - name: findings
    agent: researcher
    needs: [plan]
    map_over: plan.questions
    task: "Answer this: {{item}}"
    retries: 1

  - {name: market, agent: market, needs: [findings], task: Write your report.}
  - {name: finance, agent: finance, needs: [findings], task: Write your report.}
  - {name: operations, agent: operations, needs: [findings], task: Write your report.}
  - {name: legal, agent: legal, needs: [findings], task: Write your report.}

  - name: audit
    agent: auditor
    needs: [market, finance, operations, legal]
    barrier: majority
    task: Have the key claims checked, and list those that stand.

  - name: debate
    agents: [advocate, sceptic]
    judge: judge
    rounds: 2
    needs: [audit]
    task: Should the client go ahead?

  - name: memo
    agent: editor
    needs: [audit, debate]
    task: |
      Write the memo. The decision is {{debate.decision}},
      because: {{debate.reason}}
