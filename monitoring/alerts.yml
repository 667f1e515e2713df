# The members work out the built-in alerts themselves, so these rules and `quorumpi status` always
# agree. docs/runbook.md has an entry under each name.

groups:
  - name: quorumpi
    rules:
      # The one thing that no member can say.
      - alert: NoMemberAnswers
        expr: absent(up{job="control-plane"} == 1)
        for: 15s
        labels: {severity: critical}
        annotations: {summary: Prometheus reaches no member}
      - alert: NoQuorum
        expr: max by (board) (quorumpi_alert_firing{alert="NoQuorum"})
        labels: {severity: critical}
        annotations: {summary: "A member hears no majority"}
      - alert: MemberDown
        expr: max by (board) (quorumpi_alert_firing{alert="MemberDown"})
        labels: {severity: warning}
        annotations: {summary: "Member {{ $labels.board }} is down"}
      - alert: MembersDiffer
        expr: max by (board) (quorumpi_alert_firing{alert="MembersDiffer"})
        labels: {severity: critical}
        annotations: {summary: "The members' states differ"}
      - alert: FrequentElections
        expr: max by (board) (quorumpi_alert_firing{alert="FrequentElections"})
        labels: {severity: warning}
        annotations: {summary: "The leader keeps changing"}
      - alert: SlowDisk
        expr: max by (board) (quorumpi_alert_firing{alert="SlowDisk"})
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.board }} is slow"}
      - alert: DiskNearlyFull
        expr: max by (board) (quorumpi_alert_firing{alert="DiskNearlyFull"})
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.board }} is nearly full"}
      - alert: QuotaNearlyFull
        expr: max by (board) (quorumpi_alert_firing{alert="QuotaNearlyFull"})
        labels: {severity: warning}
        annotations: {summary: "The store is nearly full"}
      - alert: ClockSkew
        expr: max by (board) (quorumpi_alert_firing{alert="ClockSkew"})
        labels: {severity: warning}
        annotations: {summary: "The clock of {{ $labels.board }} is wrong"}
      - alert: LeaseExpired
        expr: max by (board) (quorumpi_alert_firing{alert="LeaseExpired"})
        labels: {severity: critical}
        annotations: {summary: "No scheduler or no controller manager is active"}
      - alert: NodeNotReady
        expr: max by (board) (quorumpi_alert_firing{alert="NodeNotReady"})
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.board }} is not ready"}
      - alert: NetworkBroken
        expr: max by (board) (quorumpi_alert_firing{alert="NetworkBroken"})
        labels: {severity: critical}
        annotations: {summary: "The rules or routes of {{ $labels.board }} cannot be installed"}
      - alert: DaemonCrashLooping
        expr: max by (board) (quorumpi_alert_firing{alert="DaemonCrashLooping"})
        labels: {severity: critical}
        annotations: {summary: "A daemon on {{ $labels.board }} keeps crashing"}
      - alert: PodCrashLooping
        expr: max by (board) (quorumpi_alert_firing{alert="PodCrashLooping"})
        labels: {severity: info}
        annotations: {summary: "A pod on {{ $labels.board }} keeps crashing"}
      - alert: BackupOverdue
        expr: max by (board) (quorumpi_alert_firing{alert="BackupOverdue"})
        labels: {severity: warning}
        annotations: {summary: "A scheduled backup on {{ $labels.board }} is overdue"}
      - alert: MixedVersions
        expr: max by (board) (quorumpi_alert_firing{alert="MixedVersions"})
        labels: {severity: info}
        annotations: {summary: "The boards run different versions"}
      - alert: UnderVoltage
        expr: max by (board) (quorumpi_alert_firing{alert="UnderVoltage"})
        labels: {severity: warning}
        annotations: {summary: "The voltage of {{ $labels.board }} is too low"}
      - alert: HighTemperature
        expr: max by (board) (quorumpi_alert_firing{alert="HighTemperature"})
        labels: {severity: warning}
        annotations: {summary: "Board {{ $labels.board }} is too hot"}
