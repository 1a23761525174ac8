asyncapi: 3.0.0
info:
  title: Berth
  version: '1'
  description: The topics of one pool. Operations are named from Berth's side.
  license:
    name: Apache-2.0
defaultContentType: application/json
servers:
  local:
    host: 127.0.0.1:9092
    protocol: kafka
channels:
  config:
    address: '{pool}.config'
    description: Written by operators. One partition.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      config.applied:
        $ref: '#/components/messages/config.applied'
      node.cordoned:
        $ref: '#/components/messages/node.cordoned'
      node.removed:
        $ref: '#/components/messages/node.removed'
      workload.adopted:
        $ref: '#/components/messages/workload.adopted'
      workload.held:
        $ref: '#/components/messages/workload.held'
      workload.released:
        $ref: '#/components/messages/workload.released'
  workloads:
    address: '{pool}.workloads'
    description: Written by producers. Key by id to keep order.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      workload.submitted:
        $ref: '#/components/messages/workload.submitted'
      workload.cancelled:
        $ref: '#/components/messages/workload.cancelled'
      workload.reprioritized:
        $ref: '#/components/messages/workload.reprioritized'
      workload.held:
        $ref: '#/components/messages/workload.held'
      workload.released:
        $ref: '#/components/messages/workload.released'
  workloadsOfTenant:
    address: '{pool}.workloads.{tenant}'
    description: The same, for one tenant.
    parameters:
      pool:
        description: The pool's name.
        default: berth
      tenant:
        description: The tenant that a queue names.
    messages:
      workload.submitted:
        $ref: '#/components/messages/workload.submitted'
      workload.cancelled:
        $ref: '#/components/messages/workload.cancelled'
      workload.reprioritized:
        $ref: '#/components/messages/workload.reprioritized'
      workload.held:
        $ref: '#/components/messages/workload.held'
      workload.released:
        $ref: '#/components/messages/workload.released'
  reports:
    address: '{pool}.reports'
    description: Written by downstream systems. Key by id.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      workload.started:
        $ref: '#/components/messages/workload.started'
      workload.stopped:
        $ref: '#/components/messages/workload.stopped'
      workload.completed:
        $ref: '#/components/messages/workload.completed'
  nodes:
    address: '{pool}.nodes'
    description: Written by agents and the MQTT bridge. Key by node.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      node.stats:
        $ref: '#/components/messages/node.stats'
  decisions:
    address: '{pool}.decisions'
    description: Every decision, once and in order, if read with isolation.level=read_committed. The headers
      `type` and `queue` repeat those fields.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      workload.queued:
        $ref: '#/components/messages/workload.queued'
      workload.admitted:
        $ref: '#/components/messages/workload.admitted'
      workload.evicted:
        $ref: '#/components/messages/workload.evicted'
      workload.requeued:
        $ref: '#/components/messages/workload.requeued'
      workload.finished:
        $ref: '#/components/messages/workload.finished'
      workload.rejected:
        $ref: '#/components/messages/workload.rejected'
      array.queued:
        $ref: '#/components/messages/array.queued'
      array.finished:
        $ref: '#/components/messages/array.finished'
      config.accepted:
        $ref: '#/components/messages/config.accepted'
      config.rejected:
        $ref: '#/components/messages/config.rejected'
  admissions:
    address: '{pool}.admissions'
    description: 'What holds resources now. Compacted and partitioned by id: a null value ends an entry.
      The headers `type` and `queue` are those of the decision.'
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      workload.admitted:
        $ref: '#/components/messages/workload.admitted'
      workload.evicted:
        $ref: '#/components/messages/workload.evicted'
  queues:
    address: '{pool}.queues'
    description: Each queue's state. Compacted by queue.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      queue.status:
        $ref: '#/components/messages/queue.status'
  rounds:
    address: '{pool}.rounds'
    description: What the scheduling rounds did.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      round.report:
        $ref: '#/components/messages/round.report'
  summaries:
    address: '{pool}.summaries'
    description: Figures by queue and by class. Compacted.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      summary.queue:
        $ref: '#/components/messages/summary.queue'
      summary.class:
        $ref: '#/components/messages/summary.class'
  replies:
    address: '{pool}.replies'
    description: The answers to inputs that had a `requestId`, keyed by it.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      request.answered:
        $ref: '#/components/messages/request.answered'
  repliesOfTenant:
    address: '{pool}.replies.{tenant}'
    description: The same, for one tenant.
    parameters:
      pool:
        description: The pool's name.
        default: berth
      tenant:
        description: The tenant that a queue names.
    messages:
      request.answered:
        $ref: '#/components/messages/request.answered'
  outputRequests:
    address: '{pool}.output-requests'
    description: Written by whoever reads a job's output. The key must be the node.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      output.requested:
        $ref: '#/components/messages/output.requested'
  output:
    address: '{pool}.output'
    description: Their answers, keyed by `requestId`.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      output.read:
        $ref: '#/components/messages/output.read'
  invalid:
    address: '{pool}.invalid'
    description: Messages that could not be used.
    parameters:
      pool:
        description: The pool's name.
        default: berth
    messages:
      event.invalid:
        $ref: '#/components/messages/event.invalid'
operations:
  receiveConfig:
    action: receive
    summary: The scheduler reads this topic.
    channel:
      $ref: '#/channels/config'
  receiveWorkloads:
    action: receive
    summary: The scheduler reads this topic.
    channel:
      $ref: '#/channels/workloads'
  receiveWorkloadsOfTenant:
    action: receive
    summary: The scheduler reads this topic.
    channel:
      $ref: '#/channels/workloadsOfTenant'
  receiveReports:
    action: receive
    summary: The scheduler reads this topic.
    channel:
      $ref: '#/channels/reports'
  receiveNodes:
    action: receive
    summary: The scheduler reads this topic.
    channel:
      $ref: '#/channels/nodes'
  sendDecisions:
    action: send
    summary: The scheduler writes this topic.
    channel:
      $ref: '#/channels/decisions'
  sendAdmissions:
    action: send
    summary: The scheduler writes this topic.
    channel:
      $ref: '#/channels/admissions'
  sendQueues:
    action: send
    summary: The scheduler writes this topic.
    channel:
      $ref: '#/channels/queues'
  sendRounds:
    action: send
    summary: The scheduler writes this topic.
    channel:
      $ref: '#/channels/rounds'
  sendSummaries:
    action: send
    summary: The recorder writes this topic.
    channel:
      $ref: '#/channels/summaries'
  sendReplies:
    action: send
    summary: The scheduler writes this topic.
    channel:
      $ref: '#/channels/replies'
  sendRepliesOfTenant:
    action: send
    summary: The scheduler writes this topic.
    channel:
      $ref: '#/channels/repliesOfTenant'
  receiveOutputRequests:
    action: receive
    summary: The agent reads this topic.
    channel:
      $ref: '#/channels/outputRequests'
  sendOutput:
    action: send
    summary: The agent writes this topic.
    channel:
      $ref: '#/channels/output'
  sendInvalid:
    action: send
    summary: Any service writes this topic.
    channel:
      $ref: '#/channels/invalid'
components:
  messages:
    config.applied:
      name: config.applied
      summary: Replaces the config. The answer repeats `requestId`.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./config.applied.json
    node.cordoned:
      name: node.cordoned
      summary: Closes a node to new work, or reopens it. With `drain`, its work is evicted too.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./node.cordoned.json
    node.removed:
      name: node.removed
      summary: Forgets a node and evicts its work.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./node.removed.json
    workload.adopted:
      name: workload.adopted
      summary: Work that already runs. It is charged as told.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.adopted.json
    workload.held:
      name: workload.held
      summary: Adds a gate. Work that runs goes on, and only its next attempt waits.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.held.json
    workload.released:
      name: workload.released
      summary: Lifts a gate. One that came by the config topic can be lifted only there.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.released.json
    workload.submitted:
      name: workload.submitted
      summary: Asks for a gang of pods to be run. A repeat of `id` changes nothing.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.submitted.json
    workload.cancelled:
      name: workload.cancelled
      summary: Withdraws a workload. If it runs, it is evicted first.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.cancelled.json
    workload.reprioritized:
      name: workload.reprioritized
      summary: Changes a workload's priority.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.reprioritized.json
    workload.started:
      name: workload.started
      summary: The admitted attempt runs. Each repeat renews its lease.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.started.json
    workload.stopped:
      name: workload.stopped
      summary: The attempt has let go of its resources.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.stopped.json
    workload.completed:
      name: workload.completed
      summary: The attempt ended by itself.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.completed.json
    node.stats:
      name: node.stats
      summary: Registers a node, and is its heartbeat.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./node.stats.json
    workload.queued:
      name: workload.queued
      summary: The workload has a place in its queue's line.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.queued.json
    workload.admitted:
      name: workload.admitted
      summary: Start this attempt, once.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.admitted.json
    workload.evicted:
      name: workload.evicted
      summary: Stop this attempt by `deadline`. It keeps its resources until then, or until it reports.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.evicted.json
    workload.requeued:
      name: workload.requeued
      summary: The attempt's resources are free, and the workload waits again in its old place.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.requeued.json
    workload.finished:
      name: workload.finished
      summary: The workload is over and its resources are free. `attempt` is 0 if it never ran.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.finished.json
    workload.rejected:
      name: workload.rejected
      summary: The submission was refused. Its id can be used again.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./workload.rejected.json
    array.queued:
      name: array.queued
      summary: An array was let in. Each of its tasks gets a `workload.queued` of its own.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./array.queued.json
    array.finished:
      name: array.finished
      summary: All its tasks have finished. It has succeeded if every one has.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./array.finished.json
    config.accepted:
      name: config.accepted
      summary: This config is in force from here on.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./config.accepted.json
    config.rejected:
      name: config.rejected
      summary: 'Nothing changed: `revision` stays in force.'
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./config.rejected.json
    queue.status:
      name: queue.status
      summary: A queue as it is now. Amounts are by flavor and resource unless they say otherwise.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./queue.status.json
    round.report:
      name: round.report
      summary: What the rounds since the previous report decided, and why the last one ended.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./round.report.json
    summary.queue:
      name: summary.queue
      summary: The figures of one queue.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./summary.queue.json
    summary.class:
      name: summary.class
      summary: The figures of one class of workloads, over all queues.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./summary.class.json
    request.answered:
      name: request.answered
      summary: The one answer to an input that had this `requestId`.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./request.answered.json
    output.requested:
      name: output.requested
      summary: Asks a node's agent for one chunk of what a pod has written.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./output.requested.json
    output.read:
      name: output.read
      summary: The answer to an `output.requested`.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./output.read.json
    event.invalid:
      name: event.invalid
      summary: A message that a service could not use. `topic` is its full name.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./event.invalid.json
