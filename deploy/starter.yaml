# The config of a new pool: one queue, by quota alone, so that a first submission is admitted at
# once. Replace it with `berth apply`: a change here does not reach a pool that has a config.
queues:
  default:
    quotas:
      - flavor: default
        nominal: {cpu: 64, memory: 256Gi, nvidia.com/gpu: 8}
    preemption:
      withinQueue: LowerPriority
