# One queue of 4 CPUs, for work on Kubernetes, on Nomad and on Berth's agent alike.

queues:
  default:
    quotas:
      - {flavor: any, nominal: {cpu: 4, memory: 16Gi}}
    preemption: {withinQueue: LowerPriority}

settings:
  # The agent needs it. Each cluster is then one node.
  placement: Pack
