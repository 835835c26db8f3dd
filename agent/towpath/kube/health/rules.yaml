# The HealthRules that Towpath ships. Each entry is the `spec` of a HealthRule, and a configured rule for the
# same kind replaces it. `failed` is kept for what the operator will not soon get past by itself.

# Kubernetes

# A run may be hours away, and the last one may belong to the very release that this one fixes.
- group: batch
  kind: CronJob
  healthy: "true"
  message: >-
    object.?spec.?suspend.orValue(false) ? 'suspended' :
    !has(object.status.active) && has(object.status.lastScheduleTime) &&
    object.status.?lastSuccessfulTime.orValue('') < object.status.lastScheduleTime
    ? 'scheduled, but its last run did not succeed' : 'scheduled'

- group: policy
  kind: PodDisruptionBudget
  healthy: >-
    object.status.observedGeneration > 0 &&
    (object.status.expectedPods == 0 || object.status.currentHealthy >= object.status.desiredHealthy)
  message: >-
    string(object.status.currentHealthy) + ' pods are healthy, and it needs ' +
    string(object.status.desiredHealthy)

# Gateway API. A missing reference may be a Secret or a Service that is still on its way.

- group: gateway.networking.k8s.io
  kind: Gateway
  healthy: >-
    object.status.conditions.exists(c, c.type == 'Programmed' && c.status == 'True') &&
    ([object.status] + object.status.?listeners.orValue([])).all(part, part.conditions.all(c,
      !(c.type in ['Accepted', 'Programmed', 'ResolvedRefs']) || c.status == 'True'))

- group: gateway.networking.k8s.io
  kind: "*Route"
  healthy: >-
    object.status.parents.exists(p, p.conditions.exists(c, c.type == 'Accepted')) &&
    object.status.parents.all(p, p.conditions.all(c,
      !(c.type in ['Accepted', 'Programmed', 'ResolvedRefs']) || c.status == 'True'))

# OpenShift

- group: apps.openshift.io
  kind: DeploymentConfig
  paused: object.spec.paused
  failed: >-
    object.status.conditions.exists(c, c.type == 'Progressing' && c.status == 'False' &&
      c.reason in ['ProgressDeadlineExceeded', 'RolloutCancelled'])
  healthy: >-
    object.status.conditions.exists(c,
      c.type == 'Progressing' && c.reason == 'NewReplicationControllerAvailable') &&
    object.status.?availableReplicas.orValue(0) >= object.spec.?replicas.orValue(1) &&
    object.status.?updatedReplicas.orValue(object.status.?replicas.orValue(0)) ==
      object.status.?replicas.orValue(0)
  message: >-
    string(object.status.?availableReplicas.orValue(0)) + ' of ' + string(object.spec.?replicas.orValue(1)) +
    ' pods ready: ' + object.status.conditions.filter(c, c.type == 'Progressing')[0].message

- group: route.openshift.io
  kind: Route
  failed: >-
    size(object.status.ingress) > 0 && object.status.ingress.all(router, router.conditions.exists(c,
      c.type == 'Admitted' && c.status == 'False' && c.reason == 'ExtendedValidationFailed'))
  healthy: >-
    size(object.status.ingress) > 0 && object.status.ingress.all(router,
      router.conditions.exists(c, c.type == 'Admitted' && c.status == 'True'))

# Argo Rollouts. Versions before 1.0 have no phase, so there the replicas are counted.

- group: argoproj.io
  kind: Rollout
  paused: object.spec.paused || size(object.status.pauseConditions) > 0
  failed: >-
    object.status.phase == 'Degraded' || object.status.conditions.exists(c,
      c.type == 'InvalidSpec' && c.status == 'True' ||
      c.reason in ['ProgressDeadlineExceeded', 'RolloutAborted'])
  healthy: >-
    cel.bind(s, object.status, cel.bind(wanted, object.spec.?replicas.orValue(1),
      cel.bind(workload, object.metadata.?annotations[?'rollout.argoproj.io/workload-generation'],
        !workload.hasValue() || workload.value() == s.workloadObservedGeneration) &&
      (has(s.phase) ? s.phase == 'Healthy' :
        has(s.currentPodHash) &&
        s.?updatedReplicas.orValue(0) >= wanted && s.?availableReplicas.orValue(0) >= wanted &&
        s.?replicas.orValue(0) == s.?updatedReplicas.orValue(0) &&
        s.?blueGreen.?activeSelector.orValue(s.currentPodHash) == s.currentPodHash &&
        s.?stableRS.orValue(s.?canary.?stableRS.orValue(s.currentPodHash)) == s.currentPodHash)))

# cert-manager

- group: cert-manager.io
  kind: Certificate
  # After a failed issuance it waits an hour.
  failed: >-
    object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'False') &&
    object.status.conditions.exists(c, c.status == 'False' &&
      (c.type == 'Issuing' && c.reason == 'Failed' || c.reason == 'ConfigError'))
  healthy: &ready object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')

- {group: cert-manager.io, kind: "*Issuer", healthy: *ready}

# Secrets

- {group: external-secrets.io, kind: ExternalSecret, healthy: *ready}
- {group: external-secrets.io, kind: "*SecretStore", healthy: *ready}

- group: bitnami.com
  kind: SealedSecret
  failed: >-
    object.status.conditions.exists(c,
      c.type == 'Synced' && c.status == 'False' && c.message.contains('no key could decrypt'))
  healthy: object.status.conditions.exists(c, c.type == 'Synced' && c.status == 'True')

# Flux

- group: helm.toolkit.fluxcd.io
  kind: HelmRelease
  paused: object.spec.suspend
  failed: &stalled object.status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True')
  healthy: *ready

- group: kustomize.toolkit.fluxcd.io
  kind: Kustomization
  paused: object.spec.suspend
  failed: *stalled
  healthy: *ready

- group: source.toolkit.fluxcd.io
  kind: "*"
  paused: object.spec.suspend
  failed: *stalled
  # A HelmRepository of type oci is only an address, and gets no status.
  healthy: >-
    object.kind == 'HelmRepository' && object.spec.type == 'oci' ||
    object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')

# Knative

- group: serving.knative.dev
  kind: Service
  failed: >-
    object.status.conditions.exists(c,
      c.type == 'ConfigurationsReady' && c.status == 'False' && c.reason == 'RevisionFailed')
  healthy: *ready

# Strimzi

- group: kafka.strimzi.io
  kind: Kafka
  paused: &strimziPaused >-
    object.status.conditions.exists(c, c.type == 'ReconciliationPaused' && c.status == 'True')
  failed: &strimziInvalid >-
    object.status.conditions.exists(c, c.type == 'NotReady' && c.status == 'True' &&
      c.reason in ['InvalidResourceException', 'InvalidConfigurationException'])
  healthy: *ready

- {group: kafka.strimzi.io, kind: KafkaConnect, paused: *strimziPaused, failed: *strimziInvalid, healthy: *ready}
- {group: kafka.strimzi.io, kind: KafkaTopic, paused: *strimziPaused, failed: *strimziInvalid, healthy: *ready}
- {group: kafka.strimzi.io, kind: KafkaUser, paused: *strimziPaused, failed: *strimziInvalid, healthy: *ready}

# CloudNativePG

- group: postgresql.cnpg.io
  kind: Cluster
  paused: >-
    object.metadata.annotations['cnpg.io/hibernation'] == 'on' ||
    object.metadata.annotations['cnpg.io/reconciliationLoop'] == 'disabled'
  failed: object.status.phase.contains('unrecoverable')
  healthy: object.status.phase == 'Cluster in healthy state'
  message: >-
    object.metadata.?annotations[?'cnpg.io/hibernation'].orValue('') == 'on' ? 'hibernated' :
    object.metadata.?annotations[?'cnpg.io/reconciliationLoop'].orValue('') == 'disabled'
    ? 'its reconciliation is disabled' : object.status.phase

# Crossplane. Its configuration kinds get no conditions, and the rest sum themselves up in one of four.

- group: "*.crossplane.io"
  kind: "*"
  paused: &crossplanePaused object.metadata.annotations['crossplane.io/paused'] == 'true'
  healthy: &crossplaneHealthy >-
    object.kind.endsWith('ProviderConfig') || object.kind in [
      'Composition', 'CompositionRevision', 'ControllerConfig', 'DeploymentRuntimeConfig',
      'EnvironmentConfig', 'ImageConfig', 'ProviderConfigUsage', 'StoreConfig'] ||
    cel.bind(summaries, ['Ready', 'Healthy', 'RevisionHealthy', 'Established'],
      object.status.conditions.exists(c, c.type in summaries) &&
      object.status.conditions.all(c, c.status == 'True' ||
        !(c.type in summaries + ['Synced', 'Installed', 'RuntimeHealthy', 'LastAsyncOperation'])))

- {group: "*.upbound.io", kind: "*", paused: *crossplanePaused, healthy: *crossplaneHealthy}

# Prometheus Operator

- group: monitoring.coreos.com
  kind: Prometheus
  paused: object.spec.paused
  healthy: &available >-
    ['Available', 'Reconciled'].all(name,
      object.status.conditions.exists(c, c.type == name && c.status == 'True'))

- {group: monitoring.coreos.com, kind: Alertmanager, paused: object.spec.paused, healthy: *available}

# KEDA

- group: keda.sh
  kind: ScaledObject
  paused: object.status.conditions.exists(c, c.type == 'Paused' && c.status == 'True')
  healthy: >-
    object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True') &&
    !object.status.conditions.exists(c, c.type == 'Fallback' && c.status == 'True')
