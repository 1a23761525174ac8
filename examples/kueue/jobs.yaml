# Two Jobs, of which the queue in queues.yaml has room for one at a time.
apiVersion: batch/v1
kind: Job
metadata:
  name: first
  namespace: default
  labels: {kueue.x-k8s.io/queue-name: team}
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "60"], resources: {requests: {cpu: 3}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: second
  namespace: default
  labels: {kueue.x-k8s.io/queue-name: team}
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "60"], resources: {requests: {cpu: 3}}}
