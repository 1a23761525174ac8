# A config for running commands: one queue, which may use all of every node. Apply it with
# `berth apply deploy/commands.yaml`, and start `berth agent --run` on the host.
queues:
  default:
    preemption:
      withinQueue: LowerPriority
settings:
  placement: Pack
