# A Job every minute. Take the quorum away for a while: only the last missed run is made up for.
#
#   kubectl apply -f examples/cron-job.yaml
#   kubectl get jobs --watch
apiVersion: batch/v1
kind: CronJob
metadata:
  name: chime
spec:
  schedule: "* * * * *" # minute, hour, day, month, weekday
  timeZone: Europe/London
  concurrencyPolicy: Forbid # A run waits for the one before it.
  successfulJobsHistoryLimit: 2
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: chime
              image: busybox
              command: [date]
