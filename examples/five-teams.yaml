# Five teams share 200 GPUs: 15 nodes of 8 A100s and 10 nodes of 8 H100s.
#
#   berth apply examples/five-teams.yaml
#   berth publish examples/five-teams-nodes.jsonl
#
# Each team owns a part, borrows what the others leave idle, and takes its own back by preemption.

flavors:
  a100: {nodeLabels: {gpu: a100}}
  h100: {nodeLabels: {gpu: h100}}

queues:
  vision:
    cohort: company
    quotas:
      - {flavor: a100, nominal: {nvidia.com/gpu: 32}}
      - {flavor: h100, nominal: {nvidia.com/gpu: 16}}
    preemption: {withinQueue: LowerPriority, reclaimWithinCohort: Any}
  language:
    cohort: company
    quotas:
      - {flavor: a100, nominal: {nvidia.com/gpu: 16}}
      - {flavor: h100, nominal: {nvidia.com/gpu: 40}}
    preemption: {withinQueue: LowerPriority, reclaimWithinCohort: Any}
  speech:
    cohort: company
    quotas:
      - {flavor: a100, nominal: {nvidia.com/gpu: 24}}
      - {flavor: h100, nominal: {nvidia.com/gpu: 8}}
    preemption: {withinQueue: LowerPriority, reclaimWithinCohort: Any}
  robotics:
    cohort: company
    quotas:
      - {flavor: a100, nominal: {nvidia.com/gpu: 24}}
      - {flavor: h100, nominal: {nvidia.com/gpu: 0}}
    preemption: {withinQueue: LowerPriority, reclaimWithinCohort: Any}
  inference:
    cohort: company
    quotas:
      - {flavor: a100, nominal: {nvidia.com/gpu: 24}}
      # Half of its H100s are never lent, so that a burst need not wait for a checkpoint.
      - {flavor: h100, nominal: {nvidia.com/gpu: 16}, lendingLimit: {nvidia.com/gpu: 8}}
    preemption: {withinQueue: LowerPriority, reclaimWithinCohort: Any}

priorityClasses:
  production: {priority: 1000, preemptible: false}
  training: {priority: 100, evictionGraceSeconds: 300, default: true}
  sweep: {priority: 0, evictionGraceSeconds: 30}

settings:
  placement: Pack
  fairSharing: true
  # Only GPUs have quotas. CPUs and memory must still fit on the nodes.
  ignoredResources: [cpu, memory]
