//! Which workflows an event starts.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use paseo_config::{FactFilter, FactRule, Filters, Plan, Senders, Workflow};
use serde_json::{Map, Value};

use crate::dropped::{DropReason, Dropped, Unmatched};
use crate::event::{Address, Event, Fact};
use crate::invocation::{self, InputError, Invocation};

/// How many objections are kept with a dropped event.
const KEPT_OBJECTIONS: usize = 20;

/// Matches events against a plan's workflows. It does no I/O.
///
/// ```
/// use paseo_engine::{Event, Plan, Router};
///
/// let workflow = "
/// name: deploy
/// on: slack.mention
/// filters: {from_users: [U100]}
/// steps: [{id: ask, kind: decision, title: Deploy?}]
/// ";
/// let hub = "environments: {here: {kind: local}}";
/// let router = Router::new(&Plan::from_files([(".paseo/hub.yml", hub), (".paseo/workflows/deploy.yml", workflow)])?);
/// let from = |sender| Event::new("slack.mention", "ship it").sender(sender);
/// assert_eq!(router.route(&from("U100")).matches[0].workflow.name, "deploy");
/// assert_eq!(router.explain(&from("U200"))[0].why, "`from_users` does not list U200");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Router {
    plan: Plan,
    listeners: HashMap<String, Listeners>,
}

/// The workflows that listen for one event name, by position in the plan.
#[derive(Debug, Clone, Default)]
struct Listeners {
    all: Vec<usize>,
    /// Each is filed once, under the clue that it shares with the fewest others. The key is in lower case.
    by_clue: HashMap<Clue, HashMap<String, Vec<usize>>>,
    /// Those that no clue rules out.
    always: Vec<usize>,
}

/// Something that an event must have, with one of a few values, for a workflow to match.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Clue {
    Sender,
    Fact(String),
    /// The first word of a marker that must open the text.
    Opening,
}

/// What an event starts.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Routed {
    /// Every workflow that gets a run, in the plan's order.
    pub matches: Vec<Match>,
    /// Why there is none, if so.
    pub dropped: Option<Dropped>,
}

/// A workflow that an event starts.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Match {
    /// The workflow.
    pub workflow: Arc<Workflow>,
    /// Its prompt and inputs, or why its run is rejected.
    pub invocation: Result<Invocation, InputError>,
}

impl Router {
    /// Indexes a plan.
    pub fn new(plan: &Plan) -> Self {
        let mut listeners = HashMap::<String, Listeners>::new();
        for (index, workflow) in plan.workflows().iter().enumerate() {
            for name in &workflow.on {
                listeners.entry(name.clone()).or_default().all.push(index);
            }
        }
        for (name, listeners) in &mut listeners {
            listeners.file(plan, name);
        }
        Self { plan: plan.clone(), listeners }
    }

    /// The workflows that `event` starts.
    pub fn route(&self, event: &Event) -> Routed {
        let matches: Vec<_> = self
            .among(event, |listeners| listeners.candidates(event))
            .filter_map(|workflow| Some(Match { invocation: judge(workflow, event).ok()?, workflow: workflow.clone() }))
            .collect();
        let dropped = matches.is_empty().then(|| {
            let listening =
                self.among(event, |listeners| listeners.all.iter().take(KEPT_OBJECTIONS).copied().collect());
            let unmatched: Vec<_> = objections(listening, event).take(KEPT_OBJECTIONS).collect();
            let (reason, detail) = match &event.refused {
                Some((reason, detail)) => (*reason, Some(detail.clone())),
                None if unmatched.is_empty() => (DropReason::NoTriggerForSource, None),
                None => (DropReason::TriggerFiltersRejected, None),
            };
            Dropped { reason, detail, unmatched }
        });
        Routed { matches, dropped }
    }

    /// Every workflow that `event` does not start, and why.
    pub fn explain(&self, event: &Event) -> Vec<Unmatched> {
        objections(self.plan.workflows().iter(), event).collect()
    }

    /// The enabled workflows that listen for the event, narrowed by `pick` unless the event names its own.
    fn among(&self, event: &Event, pick: impl Fn(&Listeners) -> Vec<usize>) -> impl Iterator<Item = &Arc<Workflow>> {
        let named = event.workflow.as_deref().and_then(|name| self.plan.workflow(name));
        let names = if event.workflow.is_some() { &[][..] } else { &event.names };
        let mut picked: Vec<_> = names.iter().filter_map(|name| self.listeners.get(name)).flat_map(pick).collect();
        picked.sort_unstable();
        picked.dedup();
        let picked = picked.into_iter().map(|index| &self.plan.workflows()[index]);
        named.filter(|workflow| listens(workflow, event)).into_iter().chain(picked).filter(|workflow| workflow.enabled)
    }
}

impl Listeners {
    fn file(&mut self, plan: &Plan, name: &str) {
        let clues: Vec<_> = self.all.iter().map(|&index| clues(&plan.workflows()[index].filters, name)).collect();
        let mut sharing = HashMap::<(&Clue, &str), usize>::new();
        for (clue, values) in clues.iter().flatten() {
            for value in values {
                *sharing.entry((clue, value)).or_default() += 1;
            }
        }
        for (&index, clues) in self.all.iter().zip(&clues) {
            let crowd =
                |(clue, values): &&(Clue, Vec<String>)| values.iter().map(|value| sharing[&(clue, &**value)]).max();
            let Some((clue, values)) = clues.iter().min_by_key(crowd) else {
                self.always.push(index);
                continue;
            };
            for value in values {
                self.by_clue.entry(clue.clone()).or_default().entry(value.clone()).or_default().push(index);
            }
        }
    }

    /// Every listener that may match, and few that do not.
    fn candidates(&self, event: &Event) -> Vec<usize> {
        if event.trusted {
            return self.all.clone();
        }
        let mut found = self.always.clone();
        for (clue, filed) in &self.by_clue {
            let mut look_up = |value: &str| found.extend(filed.get(&fold(value)).into_iter().flatten());
            match (clue, &event.address) {
                (Clue::Sender, _) => event.sender.values.iter().for_each(|value| look_up(value)),
                (Clue::Fact(name), _) => {
                    event.facts.get(name).iter().flat_map(|fact| &fact.values).for_each(|value| look_up(value));
                }
                (Clue::Opening, Address::Mention(mention)) => {
                    look_up(first_word(event.text.get(mention.end..).unwrap_or_default()));
                }
                // Outside chat a marker may be part of a word, or anywhere in the text.
                (Clue::Opening, Address::Text) => found.extend(filed.values().flatten()),
            }
        }
        found
    }
}

fn fold(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

fn first_word(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default()
}

fn clues(filters: &Filters, event: &str) -> Vec<(Clue, Vec<String>)> {
    let folded = |values: &[String]| values.iter().map(|value| fold(value)).collect();
    let mut clues = Vec::new();
    if let Senders::Listed(senders) = &filters.from_users {
        clues.push((Clue::Sender, folded(senders)));
    }
    for filter in filters.facts.iter().filter(|filter| filter.events.iter().any(|name| name == event)) {
        if filter.rule == FactRule::Any || filter.rule == FactRule::All && !filter.values.is_empty() {
            clues.push((Clue::Fact(filter.fact.clone()), folded(&filter.values)));
        }
    }
    let bound = |key| filters.binds(key, event);
    let pattern = filters.pattern.as_ref().filter(|_| bound("pattern"));
    if let Some(marker) = pattern.or(filters.contains.as_ref().filter(|_| bound("contains"))) {
        clues.push((Clue::Opening, vec![fold(first_word(marker))]));
    }
    clues
}

fn objections<'a>(
    workflows: impl Iterator<Item = &'a Arc<Workflow>>,
    event: &'a Event,
) -> impl Iterator<Item = Unmatched> {
    workflows.filter_map(|workflow| {
        Some(Unmatched { why: judge(workflow, event).err()?.to_string(), workflow: workflow.name.clone() })
    })
}

/// Why a workflow does not start. It is put into words only if someone asks.
pub(crate) enum Objection<'a> {
    Disabled,
    OtherEvent(&'a [String]),
    OtherWorkflow,
    Refused(&'a str),
    Connection(&'a str),
    Sender(Option<&'a String>),
    Fact(&'a FactFilter),
    AlreadyInScope,
    Marker(&'static str, &'a str),
    Input(&'a str, &'a Value),
}

impl fmt::Display for Objection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disabled => write!(f, "it is disabled"),
            Self::OtherEvent([]) => write!(f, "it has no `on`"),
            Self::OtherEvent(on) => write!(f, "it runs on {}", on.join(", ")),
            Self::OtherWorkflow => write!(f, "the event is for another workflow"),
            Self::Refused(why) => write!(f, "{why}"),
            Self::Connection(slug) => write!(f, "`connection`: the event did not come through {slug}"),
            Self::Sender(Some(sender)) => write!(f, "`from_users` does not list {sender}"),
            Self::Sender(None) => write!(f, "`from_users`: the event has no sender"),
            Self::Fact(filter) => {
                let needs = match filter.rule {
                    FactRule::Any => "one",
                    FactRule::All => "all",
                    FactRule::None => "none",
                };
                write!(f, "`{}`: the event must have {needs} of [{}]", filter.key, filter.values.join(", "))
            }
            Self::AlreadyInScope => write!(f, "its filters already passed before this change"),
            Self::Marker(how, marker) => write!(f, "the message does not {how} `{marker}`"),
            Self::Input(name, wanted) => write!(f, "`filters.inputs` needs {name}={}", paseo_expr::format(wanted)),
        }
    }
}

fn listens(workflow: &Workflow, event: &Event) -> bool {
    workflow.on.iter().any(|name| event.names.contains(name))
}

/// The value of `connection`, `pattern` or `contains`, unless the event is of a kind that it does not apply to.
fn binding<'a>(key: &str, value: Option<&'a str>, workflow: &Workflow, event: &Event) -> Option<&'a str> {
    value.filter(|_| workflow.on.iter().any(|name| event.names.contains(name) && workflow.filters.binds(key, name)))
}

fn judge<'a>(workflow: &'a Workflow, event: &'a Event) -> Result<Result<Invocation, InputError>, Objection<'a>> {
    let filters = &workflow.filters;
    if !listens(workflow, event) {
        return Err(Objection::OtherEvent(&workflow.on));
    }
    if !workflow.enabled {
        return Err(Objection::Disabled);
    }
    if event.workflow.as_ref().is_some_and(|name| *name != workflow.name) {
        return Err(Objection::OtherWorkflow);
    }
    if let Some((_, why)) = &event.refused {
        return Err(Objection::Refused(why));
    }
    let connection = binding("connection", filters.connection.as_deref(), workflow, event);
    if let Some(slug) = connection.filter(|&slug| event.connection.as_deref() != Some(slug)) {
        return Err(Objection::Connection(slug));
    }
    if let Senders::Listed(senders) = &filters.from_users
        && !event.trusted
        && !senders.iter().any(|sender| event.sender.has(sender))
    {
        return Err(Objection::Sender(event.sender.values.first()));
    }
    let failing = |facts| {
        let applies = |filter: &&FactFilter| filter.events.iter().any(|name| event.names.contains(name));
        filters.facts.iter().filter(applies).find(|filter| !passes(filter, facts))
    };
    if let Some(filter) = failing(&event.facts) {
        return Err(Objection::Fact(filter));
    }
    let by_another_name = || event.names.iter().skip(1).any(|name| workflow.on.contains(name));
    if event.earlier_facts.as_ref().is_some_and(|earlier| !by_another_name() && failing(earlier).is_none()) {
        return Err(Objection::AlreadyInScope);
    }
    let invocation = invocation::parse(&workflow.inputs, &event.text, address(workflow, event)?, &Map::new());
    if let Ok(invocation) = &invocation {
        check_inputs(filters, invocation)?;
    }
    Ok(invocation)
}

pub(crate) fn check_inputs<'a>(filters: &'a Filters, invocation: &Invocation) -> Result<(), Objection<'a>> {
    let differs = |(name, wanted): &(&String, &Value)| {
        !invocation.inputs.get(*name).is_some_and(|given| paseo_expr::equal(given, wanted))
    };
    filters.inputs.iter().find(differs).map_or(Ok(()), |(name, wanted)| Err(Objection::Input(name, wanted)))
}

/// An event that lacks the fact fails the filter, whatever its rule.
fn passes(filter: &FactFilter, facts: &BTreeMap<String, Fact>) -> bool {
    facts.get(&filter.fact).is_some_and(|fact| {
        let mut present = filter.values.iter().map(|value| fact.has(value));
        match filter.rule {
            FactRule::Any => present.any(|present| present),
            FactRule::All => present.all(|present| present),
            FactRule::None => !present.any(|present| present),
        }
    })
}

/// The part of the text that only calls the workflow: the mention and the marker.
fn address<'a>(workflow: &'a Workflow, event: &Event) -> Result<Range<usize>, Objection<'a>> {
    let text = event.text.as_str();
    let word_ends = |at: usize| text[at..].chars().next().is_none_or(char::is_whitespace);
    let pattern = binding("pattern", workflow.filters.pattern.as_deref(), workflow, event);
    let contains = binding("contains", workflow.filters.contains.as_deref(), workflow, event);
    match &event.address {
        Address::Mention(mention) => {
            text.get(mention.clone()).ok_or(Objection::Refused("the mention is not in the text"))?;
            let Some(marker) = pattern.or(contains) else { return Ok(mention.clone()) };
            let after = text.len() - text[mention.end..].trim_start().len();
            if !text[after..].starts_with(marker) || !word_ends(after + marker.len()) {
                return Err(Objection::Marker("start with", marker));
            }
            // A marker such as `repo=shop` is an input as well.
            Ok(mention.start..if marker.contains('=') { after } else { after + marker.len() })
        }
        Address::Text => {
            if let Some(pattern) = pattern.filter(|pattern| !text.starts_with(pattern)) {
                return Err(Objection::Marker("start with", pattern));
            }
            let Some(marker) = contains.or(pattern) else { return Ok(0..0) };
            let start = text.find(marker).ok_or(Objection::Marker("contain", marker))?;
            Ok(start..if word_ends(start + marker.len()) { start + marker.len() } else { start })
        }
    }
}
