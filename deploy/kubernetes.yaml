# Four shards of one load, as an Indexed Job. Set the image, the URL and the volume, and then:
#   sed "s/START_TIME/$(($(date +%s) + 120))/" deploy/kubernetes.yaml | kubectl create -f -
# When it has ended, run `tokentime merge /results/START_TIME/shard-*` where the volume is mounted.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: tokentime-
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A shard that ran twice would send its requests twice. The others go on if one fails.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels: { app: tokentime }
    spec:
      restartPolicy: Never
      securityContext: { fsGroup: 1000 }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: tokentime }
      containers:
        - name: tokentime
          image: tokentime
          imagePullPolicy: IfNotPresent
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          args:
            - run
            - http://my-server:8000
            - --rate=400
            - --duration=2m
            - --seed=START_TIME
            - --start-at=START_TIME
            - --shard=$(SHARD)/4
            - --out=/results/START_TIME/shard-$(SHARD)
          # No CPU limit: being throttled would show as the server's latency.
          resources:
            requests: { cpu: "2", memory: 256Mi }
          volumeMounts:
            - { name: results, mountPath: /results }
      volumes:
        # It must allow ReadWriteMany.
        - name: results
          persistentVolumeClaim: { claimName: tokentime-results }
