# Four pieces of work, two at a time. Each is done once, even if the controllers change boards.
#
#   kubectl apply -f examples/job.yaml
#   kubectl wait --for=condition=Complete job/count --timeout=2m
#   kubectl logs --selector job-name=count
apiVersion: batch/v1
kind: Job
metadata:
  name: count
spec:
  completions: 4
  parallelism: 2
  completionMode: Indexed # Each pod is told which piece is its own.
  backoffLimit: 2 # The third failure fails the Job.
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: count
          image: busybox
          command: [sh, -c, 'sleep 4; echo "piece $JOB_COMPLETION_INDEX is done"']
