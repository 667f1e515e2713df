// What the feed and the trace route send. `src/picture.rs` and `api/src/{sight,trace}.rs` make it.

type Works = "yes" | "waiting" | "no" | "idle" | "unknown";
type Ability = "reading" | "changing" | "scheduling" | "healing" | "running";

interface Picture {
  servedBy: string | null;
  mirrors: string[];
  verdict: { members: number; inTouch: number; needed: number } & Record<Ability, Works>;
  witness: string | null;
  leases: Tenure[];
  boards: Board[];
  timeline: { agoMillis: number; entries: Entry[] } | null;
  private: { objects: Aged<Objects> | null; requests: { ok: boolean; text: string }[] } | null;
}

interface Aged<T> {
  value: T;
  ageMillis: number;
  stale: boolean;
}

interface Board {
  name: string;
  address: string | null;
  member: boolean;
  ready: boolean | null;
  cords: { cable: boolean; power: boolean; segment: number } | null;
  leds: Aged<Record<string, "on" | "off" | "blink">> | null;
  sight: Aged<Sight> | null;
}

interface Sight {
  board: string;
  role: "leader" | "candidate" | "follower" | "learner" | "outside";
  leader: string | null;
  term: number;
  logged: number;
  revision: number;
  quorum: boolean;
  holdsAddress: boolean;
  members: { name: string; voter: boolean; reachable: boolean }[];
}

interface Tenure {
  name: string;
  board: string;
  epoch: number;
  expired: boolean;
  periodMillis: number;
  leftMillis: number | null;
}

interface Entry {
  what: string;
  board: string;
  detail: string;
  millis: number;
}

interface Objects {
  pods: Pod[];
  morePods: number;
  deployments: { namespace: string; name: string; version: string; wanted: number; ready: number }[];
  operators: { name: string; available: boolean; progressing: boolean; degraded: boolean }[];
  alerts: { name: string; message: string }[];
}

interface Pod {
  namespace: string;
  name: string;
  node: string;
  version: string;
  ready: boolean;
  status: string;
}

interface Trace {
  steps: Step[];
  afterwards: string | null;
}

interface Step {
  step: number;
  state: "done" | "unknown" | "stuck" | "waiting";
  object: string | null;
  board: string | null;
  time: string | null;
  revision: number | null;
  reason: string | null;
}

/** What the page is drawn from. */
interface State {
  picture: Picture | null;
  /** How long ago the picture came, once that is too long. Otherwise 0. */
  silence: number;
  /** Why the feed turns us away, if it does. */
  refusal: string;
  /** What went wrong with the last click. */
  complaint: string;
  /** The boards chosen so far, while a partition is being drawn. */
  drawing: Set<string> | null;
  /** `NAMESPACE/PLURAL/NAME`, and its trace or why there is none. */
  tracing: { target: string; result: Trace | string | null } | null;
}

/** What a click can do. */
interface Actions {
  control(control: object): void;
  trace(target: string | null): void;
  change(part: Partial<State>): void;
}
