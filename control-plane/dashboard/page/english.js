// The page's words. `japanese.js` must have the same, which the type checker sees to.

/** @typedef {(board: string, detail: string) => string} Telling */

export const english = {
  connecting: "Connecting…",
  refused: "This dashboard is closed",
  noMember: "No member answers",
  noAnswer: "No answer came.",
  /** @param {string} age */
  frozen: (age) => `No board answers this page. What it shows is from ${age}`,
  /** @type {(heard: number, all: number) => string} */
  count: (heard, all) => `${heard} of ${all} ${all === 1 ? "member" : "members"}: `,
  /** @param {number} spare */
  writing: (spare) =>
    spare === 0 ? "writes continue; one more failure stops them"
      : `writes continue, and would survive ${spare === 1 ? "one failure" : `${spare} failures`}`,
  electing: "electing a leader; writes wait",
  /** @param {number} needed */
  stopped: (needed) => `no quorum; writes have stopped until ${needed} are in touch`,
  behind: "this member is not taking requests",
  /** @param {string} board */
  minority: (board) => `That is ${board}'s own view. Boards that it cannot reach may have a quorum.`,
  wrongSide: "You are on the other side of the partition, so your kubectl is refused.",
  abilities: { reading: "Reading", changing: "Changing", scheduling: "Scheduling", healing: "Healing", running: "Running pods" },
  works: { yes: "works", waiting: "waits", no: "stopped", idle: "none", unknown: "unknown" },

  boards: "The boards",
  switch: "switch",
  /** @param {number} side */
  side: (side) => (side === 0 ? "your side" : `cut off (${side})`),
  cords: { cable: "cable", power: "power" },
  pulled: { cable: "cable out", power: "power off" },
  answers: "answers",
  silent: "silent",
  /** @type {(board: string, cord: string, plugged: boolean) => string} */
  click: (board, cord, plugged) => `${plugged ? "Pull" : "Plug in"} ${board}'s ${cord}`,
  roles: { leader: "Leader", candidate: "Candidate", follower: "Follower", learner: "Learner", outside: "Not serving" },
  cutOffLeader: "Thinks it leads",
  worker: "Worker",
  member: "Member",
  off: "Off",
  notReady: "NotReady",
  /** @type {Record<string, string>} */
  leds: { leader: "leader", quorum: "quorum", active: "active", fault: "fault", alive: "alive" },
  lights: { on: "on", off: "off", blink: "blinking" },
  podLeds: "pods",
  /** @type {(term: number, log: number) => string} */
  position: (term, log) => `term ${term} · log ${log}`,
  floating: "floating address",
  /** @param {number} count */
  more: (count) => `and ${count} more`,
  unbound: "Waiting for a node",
  drawPartition: "Draw a partition",
  drawHint: "Click or drag across the boards to cut off.",
  cutOff: "Cut them off",
  chosen: "to cut off",
  cancel: "Cancel",
  heal: "Heal the partition",

  views: "What each member believes",
  rows: { leader: "Leader", term: "Term", log: "Log", hears: "Hears", quorum: "Quorum" },
  nobody: "none",
  yes: "yes",
  no: "no",
  disagree: "They disagree",
  leases: "Leases",
  /** @type {Record<string, string>} */
  leaseNames: { "kube-scheduler": "scheduler", "kube-controller-manager": "controllers", "quorumpi-operators": "operators" },
  /** @param {string} seconds */
  left: (seconds) => `${seconds} s left`,
  expired: "expired",
  unrenewed: "cannot be renewed",
  epoch: "epoch",

  timeline: "The last failure",
  noFailure: "None yet. Pull a plug.",
  /** @type {Record<string, Telling>} */
  moments: {
    cablePulled: (board) => `${board}'s cable is pulled`,
    powerPulled: (board) => `${board} loses power`,
    partitioned: (board) => `${board} is cut off`,
    plugged: (board) => `${board} is plugged back in`,
    silent: (board) => `${board} is last heard`,
    heard: (board) => `${board} is heard again`,
    election: (board) => `${board} calls an election`,
    leader: (board, term) => `${board} leads, in term ${term}`,
    committed: () => "The term's first write is committed",
    leaseTaken: (board, lease) => `${board} takes the lease: ${lease}`,
    quorumLost: (board) => `${board} has no quorum`,
    quorumBack: (board) => `${board} has a quorum again`,
    nodeNotReady: (board) => `Node ${board} is NotReady`,
    nodeReady: (board) => `Node ${board} is Ready`,
    podEvicted: (board) => `Pods are evicted from ${board}`,
    podsReplaced: () => "Their replacements are ready",
  },

  health: "Operators and alerts",
  conditions: { unavailable: "unavailable", degraded: "degraded", progressing: "progressing" },
  noAlerts: "No alerts",

  demo: "The demo",
  deploy: "Start the demo",
  fewer: "One pod fewer",
  another: "One pod more",
  /** @type {(ready: number, wanted: number) => string} */
  readyOf: (ready, wanted) => `${ready} of ${wanted} ready`,
  /** @type {(failed: number, all: number) => string} */
  requests: (failed, all) => `${failed} of the last ${all} requests failed`,

  trace: "From apply to container",
  traceHint: "Choose a Deployment, or click a pod:",
  lanes: ["Client", "API server", "Controller manager", "Scheduler", "Agent", "Runtime"],
  steps: [
    "sends the Deployment", "stores it", "notices", "creates or scales a ReplicaSet", "stores it", "creates a Pod",
    "stores it", "notices", "chooses a node", "stores the binding", "notices", "starts the container",
  ],
  states: { unknown: "unknown: no board remembers", stuck: "stuck here", waiting: "not yet" },
  revision: "rev",

  close: "Close",
  theme: "Light or dark",
  /** @param {string | null} board */
  servedBy: (board) => `Served by ${board ?? "the lab"}`,
  withoutToken: "Pods, alerts and controls need a link with a token.",
  /** @param {number} count */
  secondsAgo: (count) => `${count} s ago`,
  /** @param {number} count */
  minutesAgo: (count) => `${count} min ago`,
};
