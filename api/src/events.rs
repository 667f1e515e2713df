//! Events: the notes that components leave on objects, which `kubectl describe` shows.
//!
//! An Event is never worth waiting for. [`Recorder::record`] puts it in a bounded queue, and one
//! task writes the queue out. That task spares the store in three ways, as upstream's does. A repeat
//! raises the `count` of the first Event. Many Events that differ only in their messages are
//! combined into one. And each object has a budget of Events that refills slowly, so that a crash
//! loop cannot wear out a card.
//!
//! Left out: the `events.k8s.io` group.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use crate::{clock::Clock, task::Task};

/// How many Events may wait to be written. Further ones are dropped.
const QUEUE_LENGTH: usize = 1000;
/// How many Events of one severity an object may have in a burst.
const BURST: u32 = 25;
/// How long an object takes to earn one more.
const REFILL: Duration = Duration::from_secs(300);
/// How many different messages it takes for an object's Events of one reason to be combined.
const SIMILAR: usize = 10;
/// After this long without such an Event, the count of messages starts afresh.
const SIMILAR_WINDOW: Duration = Duration::from_secs(600);
/// How many objects' budgets, and how many Events' counts, are remembered.
const REMEMBERED: usize = 1024;
/// The longest message, in bytes. The rest is cut off.
const MESSAGE_BYTES: usize = 1024;
/// How much of an object's name fits into its Event's, beside the suffix.
const NAME_BYTES: usize = 236;
/// How often an Event is tried while the API is away.
const TRIES: u32 = 12;
/// The pause between those tries.
const RETRY: Duration = Duration::from_secs(1);
/// How long one try may take.
const TRY_DEADLINE: Duration = Duration::from_secs(5);

/// An Event's `type`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Severity {
    /// Things go as they should.
    Normal,
    /// Something may need a person's attention.
    Warning,
}

/// Something that happened to an object, not yet recorded.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// The object. Its `field_path` may name a part, such as `spec.containers{web}`.
    pub about: ObjectReference,
    /// Whether it is bad news.
    pub severity: Severity,
    /// What happened, as one CamelCase word that scripts can match.
    pub reason: &'static str,
    /// What happened, for people.
    pub message: String,
}

impl Note {
    /// A note that things go as they should.
    pub fn normal<K>(about: &K, reason: &'static str, message: impl Into<String>) -> Self
    where
        K: Resource<DynamicType = ()>,
    {
        Self {
            about: about.object_ref(&()),
            severity: Severity::Normal,
            reason,
            message: message.into(),
        }
    }

    /// A note that something is wrong.
    pub fn warning<K>(about: &K, reason: &'static str, message: impl Into<String>) -> Self
    where
        K: Resource<DynamicType = ()>,
    {
        Self {
            severity: Severity::Warning,
            ..Self::normal(about, reason, message)
        }
    }

    /// The same note, about one container of a pod.
    pub fn in_container(mut self, name: &str) -> Self {
        self.about.field_path = Some(format!("spec.containers{{{name}}}"));
        self
    }
}

/// Writes one component's Events. Its task ends when the last clone is dropped.
#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<(Note, Timestamp)>,
    clock: Clock,
    _writer: Arc<Task>,
}

impl Recorder {
    /// A recorder whose Events come from `component` on `host`. The host may be empty.
    pub fn new(client: Client, component: &str, host: &str, clock: Clock) -> Self {
        let (queue, mut notes) = mpsc::channel(QUEUE_LENGTH);
        let mut history = History::new(component, host);
        let writer = Task::spawn(async move {
            while let Some((note, time)) = notes.recv().await {
                if let Some(event) = history.admit(note, time, Instant::now()) {
                    deliver(&client, &event).await;
                }
            }
        });
        Self {
            queue,
            clock,
            _writer: Arc::new(writer),
        }
    }

    /// Queues an Event, without waiting.
    pub fn record(&self, note: Note) {
        let reason = note.reason;
        if self.queue.try_send((note, self.clock.now())).is_err() {
            tracing::debug!("dropped a {reason} Event: {QUEUE_LENGTH} are waiting already");
        }
    }
}

/// An object's kind, namespace, name and uid, and a severity: what has a budget.
type Subject = ([Option<String>; 4], Severity);
/// A subject, field path, reason and message: what makes one Event a repeat of another.
type Story = (Subject, Option<String>, &'static str, String);

/// The Event that a story's repeats are folded into.
struct Series {
    name: String,
    first: Timestamp,
    count: i32,
}

/// Decides what each note becomes: a new Event, a higher count, or nothing.
struct History {
    source: EventSource,
    /// When each subject's budget will be full again.
    budgets: Recent<Subject, Instant>,
    series: Recent<Story, Series>,
    /// For each subject and reason, when it last came up, and the different messages so far.
    similar: Recent<(Subject, &'static str), (Instant, Vec<String>)>,
    /// The last name's suffix: its time in nanoseconds, raised if need be to make it unique.
    suffix: i128,
}

impl History {
    fn new(component: &str, host: &str) -> Self {
        Self {
            source: EventSource {
                component: Some(component.into()),
                host: (!host.is_empty()).then(|| host.into()),
            },
            budgets: Recent(HashMap::new()),
            series: Recent(HashMap::new()),
            similar: Recent(HashMap::new()),
            suffix: 0,
        }
    }

    fn is_one_of_many(&mut self, subject: &Subject, note: &Note, now: Instant) -> bool {
        let key = (subject.clone(), note.reason);
        let (last, messages) = self.similar.touch(key, now, || (now, Vec::new()));
        if now > std::mem::replace(last, now) + SIMILAR_WINDOW {
            messages.clear();
        }
        let is_new = !messages.contains(&note.message);
        if is_new && messages.len() + 1 < SIMILAR {
            messages.push(note.message.clone());
            return false;
        }
        is_new
    }

    fn admit(&mut self, mut note: Note, time: Timestamp, now: Instant) -> Option<Event> {
        let cut = |text: &mut String| text.truncate(text.floor_char_boundary(MESSAGE_BYTES));
        cut(&mut note.message);
        let about = &note.about;
        let object = [&about.kind, &about.namespace, &about.name, &about.uid].map(Clone::clone);
        let subject = (object, note.severity);
        let story = if self.is_one_of_many(&subject, &note, now) {
            note.message
                .insert_str(0, "(combined from similar events): ");
            cut(&mut note.message);
            (subject.clone(), None, note.reason, String::new())
        } else {
            let path = about.field_path.clone();
            (subject.clone(), path, note.reason, note.message.clone())
        };

        self.suffix = time.as_nanosecond().max(self.suffix + 1);
        let name = about.name.as_deref().unwrap_or_default();
        let name = name[..name.floor_char_boundary(NAME_BYTES)].trim_end_matches(['.', '-']);
        let series = self.series.touch(story, now, || Series {
            name: format!("{name}.{:x}", self.suffix),
            first: time,
            count: 0,
        });
        series.count = series.count.saturating_add(1);

        let full_at = self.budgets.touch(subject, now, || now);
        let spent = (*full_at).max(now) + REFILL;
        if spent > now + REFILL * BURST {
            return None;
        }
        *full_at = spent;

        Some(Event {
            metadata: ObjectMeta {
                name: Some(series.name.clone()),
                namespace: about.namespace.clone().or_else(|| Some("default".into())),
                ..ObjectMeta::default()
            },
            count: Some(series.count),
            first_timestamp: Some(Time(series.first)),
            last_timestamp: Some(Time(time)),
            type_: Some(format!("{:?}", note.severity)),
            reason: Some(note.reason.into()),
            message: Some(note.message),
            involved_object: note.about,
            reporting_component: self.source.component.clone(),
            reporting_instance: self.source.host.clone(),
            source: Some(self.source.clone()),
            ..Event::default()
        })
    }
}

/// A map that holds the [`REMEMBERED`] most recently used entries.
struct Recent<K, V>(HashMap<K, (Instant, V)>);

impl<K: Clone + Eq + Hash, V> Recent<K, V> {
    fn touch(&mut self, key: K, now: Instant, new: impl FnOnce() -> V) -> &mut V {
        if self.0.len() >= REMEMBERED
            && !self.0.contains_key(&key)
            && let Some((oldest, _)) = self.0.iter().min_by_key(|(_, (used, _))| *used)
        {
            self.0.remove(&oldest.clone());
        }
        let (used, value) = self.0.entry(key).or_insert_with(|| (now, new()));
        *used = now;
        value
    }
}

/// Writes an Event. Trying again is safe, since its name and count are fixed beforehand.
async fn deliver(client: &Client, event: &Event) {
    let name = event.metadata.name.as_deref().unwrap_or_default();
    let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
    let api = Api::namespaced(client.clone(), namespace);
    for _ in 0..TRIES {
        match timeout(TRY_DEADLINE, write(&api, name, event)).await {
            Ok(Ok(())) => return,
            // A refusal is routine: the namespace may be on its way out.
            Ok(Err(kube::Error::Api(status))) if status.code < 500 && status.code != 429 => {
                return tracing::debug!("the Event {name} was refused: {}", status.message);
            }
            Ok(Err(_)) | Err(_) => sleep(RETRY).await,
        }
    }
    tracing::info!("dropped the Event {name}: the API did not take it in {TRIES} tries");
}

async fn write(api: &Api<Event>, name: &str, event: &Event) -> kube::Result<()> {
    if event.count > Some(1) {
        let repeat = json!({"count": event.count, "lastTimestamp": event.last_timestamp, "message": event.message});
        let (params, patch) = (PatchParams::default(), Patch::Merge(repeat));
        match api.patch(name, &params, &patch).await {
            // The first of the series has expired, or was never written.
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            outcome => return outcome.map(drop),
        }
    }
    api.create(&PostParams::default(), event).await.map(drop)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    fn note(pod: &str, message: &str) -> Note {
        let mut object = Pod::default();
        object.metadata.name = Some(pod.into());
        Note::normal(&object, "Started", message)
    }

    #[test]
    fn a_repeat_raises_the_count_of_the_first_event() {
        let mut history = History::new("kubelet", "worker1");
        let mut admit = |message, second| {
            let time = Timestamp::from_second(second).unwrap();
            let event = history.admit(note("web", message), time, Instant::now());
            event.unwrap()
        };
        let (first, other, repeat) = (admit("a", 1), admit("b", 1), admit("a", 9));
        assert_ne!(other.metadata.name, first.metadata.name);
        assert_eq!(repeat.metadata.name, first.metadata.name);
        assert_eq!((first.count, repeat.count), (Some(1), Some(2)));
        assert_eq!(repeat.first_timestamp, first.first_timestamp);
        assert_eq!(repeat.last_timestamp.unwrap().0.as_second(), 9);
    }

    #[test]
    fn the_tenth_different_message_and_those_after_it_are_combined_until_there_is_a_lull() {
        let (mut history, start) = (History::new("kubelet", ""), Instant::now());
        let mut admit = |n: u32, now| {
            let event = history.admit(note("web", &n.to_string()), Timestamp::UNIX_EPOCH, now);
            event.map(|event| (event.message.unwrap(), event.count.unwrap()))
        };
        let events = Vec::from_iter((1..=12).filter_map(|n| admit(n, start)));
        assert_eq!(events[8], ("9".into(), 1));
        assert_eq!(events[11], ("(combined from similar events): 12".into(), 3));
        assert_eq!(
            admit(13, start + SIMILAR_WINDOW * 2),
            Some(("13".into(), 1))
        );
    }

    #[test]
    fn a_noisy_object_spends_only_its_own_budget_and_its_repeats_still_count() {
        let mut history = History::new("kubelet", "");
        let start = Instant::now();
        let mut admit = |pod, now| history.admit(note(pod, "a"), Timestamp::UNIX_EPOCH, now);
        assert_eq!((0..40).filter_map(|_| admit("noisy", start)).count(), 25);
        assert!(admit("quiet", start).is_some());
        assert_eq!(admit("noisy", start + REFILL).unwrap().count, Some(41));
        assert!(admit("noisy", start + REFILL).is_none());
    }

    #[test]
    fn names_messages_and_memory_are_bounded() {
        let mut history = History::new("kubelet", "");
        let (time, now) = (Timestamp::now(), Instant::now());
        let long = note(&"n".repeat(253), &"€".repeat(1000));
        let event = history.admit(long, time, now).unwrap();
        assert!(event.metadata.name.unwrap().len() <= 253);
        assert_eq!(event.message.unwrap().len(), 1023);
        for pod in 0..REMEMBERED + 5 {
            history.admit(note(&pod.to_string(), "a"), time, now);
        }
        assert_eq!(history.series.0.len(), REMEMBERED);
        assert_eq!(history.budgets.0.len(), REMEMBERED);
    }
}
