apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-svm
spec:
  # One for each shard, and one more as a hot standby. Kafka decides which is which.
  replicas: 2
  # A new pod is ready once it has read the waiting examples from Kafka.
  progressDeadlineSeconds: 3600
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: &selector
      app.kubernetes.io/name: stream-svm
      # The model's name, for the daemon and for Prometheus alike.
      app.kubernetes.io/instance: stream-svm
  template:
    metadata:
      labels: *selector
    spec:
      automountServiceAccountToken: false
      # A Service called stream-svm would otherwise set STREAM_SVM_* variables of its own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *selector
      terminationGracePeriodSeconds: 60  # In an outage, the last commit is given 10 s.
      containers:
        - name: stream-svm
          image: stream-svm:0.3.0
          args: [run, --kafka-config, /etc/stream-svm/kafka.properties]
          envFrom:
            - configMapRef: {name: stream-svm}
          env:
            - name: STREAM_SVM_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['app.kubernetes.io/instance']
            - name: STREAM_SVM_HTTP_TOKEN
              valueFrom:
                secretKeyRef: {name: stream-svm, key: http-token}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          # Not /readyz: a restart does not help while the broker is away.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Memory follows --max-features and --max-entities. A CPU limit would only add latency.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka, mountPath: /etc/stream-svm, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/stream-svm}
      volumes:
        - name: kafka
          secret:
            secretName: stream-svm
            items: [{key: kafka.properties, path: kafka.properties}]
        - {name: tmp, emptyDir: {}}
        # The image's --state-dir: a cache that lasts as long as its pod. docs/sizing.md has its size.
        - name: state
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: {storage: 20Gi}
