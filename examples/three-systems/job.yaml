apiVersion: batch/v1
kind: Job
metadata:
  name: on-kubernetes
  labels:
    kueue.x-k8s.io/queue-name: default
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "600"]
          resources:
            requests: {cpu: 2}
