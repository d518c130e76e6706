# A sharded export, as an indexed Job. It needs Kubernetes 1.29 or later, and has not been run on a cluster.
#
# Set the image, the three variables and the service account, and then:
#
#   ktier plan --brokers "$BROKERS" --storage "$STORAGE" --topic orders --isolation read_committed --shards 16 > plan.json
#   kubectl create configmap orders-plan --from-file plan.json
#   kubectl apply -f export-job.yaml
#
# A ConfigMap holds 1 MiB, which is a plan of about 4,000 ranges. _SUCCESS appears in the destination when all shards are complete.
apiVersion: batch/v1
kind: Job
metadata:
  name: orders-export
spec:
  completionMode: Indexed
  completions: 16 # the plan's --shards
  parallelism: 8
  backoffLimitPerIndex: 6 # a retry writes only what its shard lacks
  podFailurePolicy:
    rules:
      - action: Ignore # an eviction is not a failure
        onPodConditions:
          - type: DisruptionTarget
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: ktier # with an identity that can read the tier and write to the destination
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: export
          image: ktier:latest # built from the Dockerfile here, and pushed to your registry
          env:
            - name: BROKERS
              value: kafka:9092
            - name: STORAGE
              value: s3://bucket/tiered/
            - name: DESTINATION
              value: s3://lake/orders/
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          args:
            - export
            - --brokers=$(BROKERS)
            - --storage=$(STORAGE)
            - --plan=/plan/plan.json
            - --shard=$(SHARD)
            - --to=$(DESTINATION)
            - --log-format=json
            - --metrics-listen=0.0.0.0:9464
          ports:
            - name: metrics
              containerPort: 9464
          resources:
            requests:
              cpu: "2"
              memory: 768Mi
              ephemeral-storage: 4Gi
            limits:
              memory: 768Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: plan
              mountPath: /plan
              readOnly: true
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: plan
          configMap:
            name: orders-plan
        - name: scratch
          emptyDir: {}
