# The kinds that need no code. Each entry is the spec of a WorkloadKind.
- group: batch
  kind: CronJob
  idleWhen: [spec.suspend]
  creates: {apiVersion: batch/v1, kind: Job, metadata: spec.jobTemplate.metadata, spec: spec.jobTemplate.spec}
- group: batch.volcano.sh
  kind: CronJob
  idleWhen: [spec.suspend]
  creates: {apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: spec.jobTemplate.metadata, spec: spec.jobTemplate.spec}
- group: ray.io
  kind: RayCronJob
  idleWhen: [spec.suspend]
  creates: {apiVersion: ray.io/v1, kind: RayJob, spec: spec.jobTemplate}

- &kubeflow
  group: kubeflow.org
  kind: PyTorchJob
  operator: kubeflow
  idleWhen: [spec.runPolicy.suspend, status.completionTime]
  podSets:
  - &replicas
    each: spec.pytorchReplicaSpecs
    template: template
    replicas: replicas
    labels:
      training.kubeflow.org/job-name: "{name}"
      training.kubeflow.org/replica-type: "{set}"
      training.kubeflow.org/replica-index: "{index}"
  gang:
    when: [spec.runPolicy.schedulingPolicy]
    minMember: spec.runPolicy.schedulingPolicy.minAvailable
    minResources: spec.runPolicy.schedulingPolicy.minResources
    queue: spec.runPolicy.schedulingPolicy.queue
    priorityClassName: spec.runPolicy.schedulingPolicy.priorityClass
- {<<: *kubeflow, kind: TFJob, podSets: [{<<: *replicas, each: spec.tfReplicaSpecs}]}
- {<<: *kubeflow, kind: XGBoostJob, podSets: [{<<: *replicas, each: spec.xgbReplicaSpecs}]}
- {<<: *kubeflow, kind: PaddleJob, podSets: [{<<: *replicas, each: spec.paddleReplicaSpecs}]}
- {<<: *kubeflow, kind: JAXJob, podSets: [{<<: *replicas, each: spec.jaxReplicaSpecs}]}
- <<: *kubeflow
  kind: MPIJob
  podSets:
  - name: "{name}-launcher"
    template: spec.mpiReplicaSpecs.Launcher.template
    labels: {training.kubeflow.org/job-name: "{name}", training.kubeflow.org/replica-type: launcher}
  - name: "{name}-worker-{index}"
    template: spec.mpiReplicaSpecs.Worker.template
    replicas: spec.mpiReplicaSpecs.Worker.replicas
    defaultReplicas: 0
    labels: {training.kubeflow.org/job-name: "{name}", training.kubeflow.org/replica-type: worker}
