# Two executors, of which one acts. Set the image, built from the Dockerfile, and the bus.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-executor
  namespace: berth
spec:
  replicas: 2
  selector:
    matchLabels: {app: berth-executor}
  template:
    metadata:
      labels: {app: berth-executor}
    spec:
      serviceAccountName: berth-executor
      containers:
        - name: executor
          image: berth
          imagePullPolicy: IfNotPresent
          args: [executor, kubernetes, --http, "0.0.0.0:8080"]
          env:
            - {name: BERTH_BUS, value: "kafka://kafka:9092"}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
