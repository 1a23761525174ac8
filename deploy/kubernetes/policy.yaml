# Keeps a queued Job from running before Berth admits it, even while no executor runs.
# It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-queued-jobs
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [jobs]
    objectSelector:
      matchExpressions:
        - {key: kueue.x-k8s.io/queue-name, operator: Exists}
  matchConditions:
    - name: not-the-executor
      expression: request.userInfo.username != 'system:serviceaccount:berth:berth-executor'
  variables:
    - name: runs
      expression: "!object.spec.?suspend.orValue(false)"
    - name: ran
      expression: oldObject != null && !oldObject.spec.?suspend.orValue(false)
  validations:
    - expression: "!variables.runs || variables.ran"
      message: "A Job with a queue-name label needs `suspend: true`. Berth resumes it in its turn."
    - expression: >-
        !(variables.runs && variables.ran) ||
        object.metadata.?labels[?'kueue.x-k8s.io/queue-name'] ==
        oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name']
      message: Suspend the Job before you change its queue-name label.
    - expression: >-
        !(variables.runs && variables.ran) ||
        object.spec.parallelism <= oldObject.spec.parallelism
      message: Suspend the Job before you raise its parallelism.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-queued-jobs
spec:
  policyName: berth-queued-jobs
  validationActions: [Deny]
