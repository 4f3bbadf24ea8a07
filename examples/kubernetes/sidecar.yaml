# profpipe beside one application, as a native sidecar (Kubernetes 1.29 or later). It needs no RBAC.
# Replace the container `checkout` with yours, and the exporter's endpoint.
apiVersion: v1
kind: ConfigMap
metadata:
  name: checkout-profpipe
data:
  pipeline.yaml: |
    x-labels: &labels
      service.name: checkout
      k8s.namespace.name: ${env:POD_NAMESPACE}
      k8s.pod.name: ${env:POD_NAME}
      k8s.container.name: checkout
    receivers:
      pprof:
        # `cpu` is left to perf_event. To scrape it instead, add it here and remove the second pipeline,
        # with `perf_event`, `lazy_maps` and `symbolize`.
        profiles: [heap, mutex, block, goroutine]
        targets:
          - {endpoint: "localhost:6060", labels: *labels}
      perf_event:
        processes:
          - {executable: checkout, labels: *labels}
    processors:
      dedup:
      delta:
      lazy_maps:
      symbolize:
    exporters:
      pyroscope: {endpoint: "http://pyroscope.monitoring:4040"}
    service:
      storage: {directory: /var/lib/profpipe/storage}
      pipelines:
        profiles: {receivers: [pprof], processors: [dedup, delta], exporters: [pyroscope]}
        profiles/native: {receivers: [perf_event], processors: [lazy_maps, symbolize, dedup], exporters: [pyroscope]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: checkout}
  template:
    metadata:
      labels: {app.kubernetes.io/name: checkout}
    spec:
      shareProcessNamespace: true
      # Both containers have one user and group, so profpipe may sample and read the application without privilege.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # No probes: a startup probe would hold back the application, and a readiness probe would count for the pod.
        - name: profpipe
          image: profpipe:0.1.0
          restartPolicy: Always
          args:
            - --config=/etc/profpipe/pipeline.yaml
            # With these two, a missing or broken configuration does not make the container exit.
            - --config-cache=/var/lib/profpipe/config
            - --wait-for-config
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {cpu: 500m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # A non-root user does not get this capability, but asking for it makes the default seccomp profile
              # allow perf_event_open. Under the `baseline` or `restricted` Pod Security Standard, which would
              # reject the pod, remove this line and scrape `cpu`, as the ConfigMap's comment says.
              add: [PERFMON]
          volumeMounts:
            # No subPath, which would hide changes to the ConfigMap.
            - {name: profpipe-config, mountPath: /etc/profpipe, readOnly: true}
            - {name: profpipe-storage, mountPath: /var/lib/profpipe}
      containers:
        - name: checkout
          image: checkout:1.0.0
      volumes:
        - name: profpipe-config
          configMap: {name: checkout-profpipe, optional: true}
        # No sizeLimit: exceeding it would evict the pod, and the queues and baselines have bounds of their own.
        - name: profpipe-storage
          emptyDir: {}
